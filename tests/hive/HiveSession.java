import com.google.gson.*;
import java.io.*;
import java.lang.reflect.Method;
import java.sql.*;
import java.util.*;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.hadoop.conf.*;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.hive.common.type.*;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.*;
import org.apache.hadoop.hive.ql.io.*;
import org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat;
import org.apache.hadoop.hive.ql.metadata.Hive;
import org.apache.hadoop.hive.ql.session.SessionState;
import org.apache.hadoop.hive.ql.txn.compactor.*;
import org.apache.hadoop.hive.serde2.FetchFormatter;
import org.apache.hadoop.hive.serde2.objectinspector.*;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoUtils;

/**
 * One session of Hive 3 or 4. Each line of standard input is a request, a JSON array of strings,
 * and is answered by a line with {"result": ...} or {"error": ...}.
 */
public class HiveSession {
  static HiveConf conf;
  static RecordUpdater stream;

  public static void main(String[] arguments) throws Exception {
    PrintStream replies = new PrintStream(System.out, true, "UTF-8");
    System.setOut(System.err);
    conf = new HiveConf();
    Gson json = new GsonBuilder().serializeNulls().create();
    for (Scanner lines = new Scanner(System.in, "UTF-8"); lines.hasNextLine(); ) {
      try {
        Object result = answer(json.fromJson(lines.nextLine(), String[].class));
        replies.println(json.toJson(Collections.singletonMap("result", result)));
      } catch (Throwable error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        replies.println(json.toJson(Collections.singletonMap("error", trace.toString())));
      }
    }
    Runtime.getRuntime().halt(0);
  }

  static Object answer(String[] request) throws Exception {
    switch (request[0]) {
      case "derby":
        try (Connection derby = DriverManager.getConnection(conf.get("javax.jdo.option.ConnectionURL"))) {
          Statement statement = derby.createStatement();
          List<String> firstCells = new ArrayList<>();
          for (boolean isQuery = statement.execute(request[1]); isQuery && statement.getResultSet().next(); ) {
            firstCells.add(statement.getResultSet().getString(1));
          }
          return firstCells;
        }
      case "start":
        SessionState.start(conf);
        return null;
      case "set":
        String previous = conf.get(request[1], "");
        conf.set(request[1], request[2]);
        return previous;
      case "hivevar":
        return SessionState.get().getHiveVariables().put(request[1], request[2]);
      case "sql":
        return rows(request[1]);
      case "work":
        return runOnce(new Worker());
      case "clean":
        return runOnce(new Cleaner());
      case "write ids":
        return Hive.get(conf).getMSC().getValidWriteIds(request[1]).writeToString();
      case "open stream": // Directory, row type, first and last write id: as Hive's streaming does.
        Path directory = new Path(request[1]);
        RawLocalFileSystem unbuffered = new RawLocalFileSystem();
        unbuffered.initialize(java.net.URI.create("file:///"), conf);
        stream = new OrcOutputFormat().getRecordUpdater(directory, new AcidOutputFormat.Options(conf)
            .filesystem(unbuffered).finalDestination(directory).bucket(0).statementId(-1)
            .inspector(TypeInfoUtils.getStandardJavaObjectInspectorFromTypeInfo(
                TypeInfoUtils.getTypeInfoFromTypeString(request[2])))
            .minimumWriteId(Long.parseLong(request[3])).maximumWriteId(Long.parseLong(request[4])));
        return null;
      case "stream": // A write id, and the strings of a row.
        stream.insert(Long.parseLong(request[1]), Arrays.asList(request).subList(2, request.length));
        return null;
      case "flush stream":
        stream.flush();
        return null;
      case "close stream":
        stream.close(false);
        return null;
      default:
        throw new IllegalArgumentException(request[0]);
    }
  }

  static List<Object> rows(String statement) throws Exception {
    IDriver driver = DriverFactory.newDriver(conf);
    try {
      // Hive 4 throws a failure, and Hive 3 returns it.
      Object response = driver.run(statement);
      if (response instanceof Exception && !response.toString().startsWith("(responseCode = 0")) {
        throw (Exception) response;
      }
      List<Object> rows = new ArrayList<>();
      for (List<Object> some = new ArrayList<>(); driver.getResults(some); some.clear()) {
        rows.addAll(some);
      }
      return rows;
    } finally {
      driver.close();
      driver.destroy();
    }
  }

  /** A thread of the compactor does one round if it is told to stop before it starts. */
  static Object runOnce(Thread thread) throws Exception {
    ((Configurable) thread).setConf(new HiveConf(conf));
    Method init = Arrays.stream(thread.getClass().getMethods())
        .filter(method -> method.getName().equals("init")).findAny().get();
    init.invoke(thread, Collections.nCopies(init.getParameterCount(), new AtomicBoolean(true)).toArray());
    // Hive 3 compacts an insert-only table only on a thread that has a session.
    SessionState session = SessionState.get();
    Thread runner = new Thread(() -> {
      SessionState.setCurrentSessionState(session);
      thread.run();
    });
    runner.start();
    runner.join();
    return null;
  }

  /** Gives rows in the form of Skep's JSON, where Hive's own formatter gives ambiguous text. */
  public static class Values implements FetchFormatter<Object> {
    public void initialize(Configuration conf, Properties properties) {}

    public void close() {}

    public Object convert(Object value, ObjectInspector type) {
      if (value == null) return null;
      Map<Object, Object> members = new LinkedHashMap<>();
      switch (type.getCategory()) {
        case STRUCT:
          StructObjectInspector struct = (StructObjectInspector) type;
          struct.getAllStructFieldRefs().forEach(field -> members.put(field.getFieldName(),
              convert(struct.getStructFieldData(value, field), field.getFieldObjectInspector())));
          return members;
        case MAP:
          MapObjectInspector map = (MapObjectInspector) type;
          if (map.getMap(value) == null) return null;
          map.getMap(value).forEach((key, member) -> members.put(
              convert(key, map.getMapKeyObjectInspector()), convert(member, map.getMapValueObjectInspector())));
          return members;
        case LIST:
          ListObjectInspector list = (ListObjectInspector) type;
          if (list.getList(value) == null) return null;
          return list.getList(value).stream().map(item -> convert(item, list.getListElementObjectInspector())).toArray();
        case UNION:
          UnionObjectInspector union = (UnionObjectInspector) type;
          return convert(union.getField(value), union.getObjectInspectors().get(union.getTag(value)));
        default:
          Object leaf = ((PrimitiveObjectInspector) type).getPrimitiveJavaObject(value);
          if (leaf instanceof HiveDecimal) return ((HiveDecimal) leaf).bigDecimalValue();
          if (leaf instanceof HiveChar) return ((HiveChar) leaf).getStrippedValue();
          if (leaf instanceof byte[]) return Base64.getEncoder().encodeToString((byte[]) leaf);
          boolean isFinite = leaf instanceof Number && Double.isFinite(((Number) leaf).doubleValue());
          return isFinite || leaf instanceof Boolean || leaf == null ? leaf : leaf.toString();
      }
    }
  }
}
