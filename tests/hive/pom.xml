<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars that Hive's query engine and metastore need to run in one process. scripts/hive uses it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>skep</groupId>
  <artifactId>hive-tests</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencyManagement>
    <dependencies>
      <!-- Hive's own choice of version for every library. -->
      <dependency><groupId>org.apache.hive</groupId><artifactId>hive</artifactId><version>${hive}</version><type>pom</type><scope>import</scope></dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.apache.hive</groupId><artifactId>hive-exec</artifactId><version>${hive}</version>
      <exclusions>
        <!-- Not on Maven Central. -->
        <exclusion><groupId>org.pentaho</groupId><artifactId>*</artifactId></exclusion>
        <!-- Large, and not needed. -->
        <exclusion><groupId>org.apache.atlas</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.graalvm.js</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.apache.hadoop</groupId><artifactId>hadoop-yarn-server-resourcemanager</artifactId></exclusion>
        <!-- Hides classes of Log4j 1 that Tez needs. -->
        <exclusion><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-1.2-api</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-common</artifactId><version>${hadoop}</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-mapreduce-client-common</artifactId><version>${hadoop}</version></dependency>
    <dependency><groupId>org.datanucleus</groupId><artifactId>datanucleus-api-jdo</artifactId></dependency>
    <dependency><groupId>org.datanucleus</groupId><artifactId>datanucleus-rdbms</artifactId></dependency>
    <dependency><groupId>org.datanucleus</groupId><artifactId>javax.jdo</artifactId></dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>hive4</id>
      <properties><hive>4.1.0</hive><hadoop>3.4.1</hadoop></properties>
      <dependencies>
        <dependency><groupId>org.apache.tez</groupId><artifactId>tez-dag</artifactId><version>0.10.5</version></dependency>
        <dependency><groupId>org.apache.tez</groupId><artifactId>tez-mapreduce</artifactId><version>0.10.5</version></dependency>
        <!-- hive-exec holds the metastore's classes, but does not list what they need. -->
        <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-hdfs</artifactId><version>${hadoop}</version></dependency>
        <dependency><groupId>org.springframework</groupId><artifactId>spring-jdbc</artifactId><version>5.3.39</version></dependency>
        <dependency><groupId>com.cronutils</groupId><artifactId>cron-utils</artifactId><version>9.1.6</version></dependency>
        <dependency><groupId>org.antlr</groupId><artifactId>antlr4-runtime</artifactId><version>4.9.3</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>hive3</id>
      <properties><hive>3.1.3</hive><hadoop>3.1.0</hadoop></properties>
      <dependencies>
        <dependency><groupId>org.apache.hive</groupId><artifactId>hive-standalone-metastore</artifactId><version>${hive}</version></dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
