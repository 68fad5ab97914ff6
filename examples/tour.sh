#!/usr/bin/env bash
# A tour of Skep: load, update, delete, look back in time, and compact.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cp "$examples/data/planes.csv" .

heading() { printf '\n\n== %s\n' "$1"; }
sql() { printf '\nskep> %s;\n' "$1" && "$SKEP" -e "$1" 2>&1; }
files() {
    printf '\nOn disk, in warehouse/planes:\n'
    for directory in warehouse/planes/[!_]*/; do
        printf '  %-36s %s\n' "$(basename "$directory")/" "$(cd "$directory" && echo [!_]*)"
    done
}
fleet() {
    sql "SELECT manufacturer, count(*) AS planes, sum(seats) AS seats
      FROM $1 GROUP BY manufacturer ORDER BY planes DESC LIMIT 4"
}

heading "1. Load the 3,322 planes that flew out of New York in 2013"
sql "CREATE TABLE planes (
        tailnum STRING PRIMARY KEY, year INT, manufacturer STRING, model STRING, seats INT
      ) CLUSTERED BY (tailnum) INTO 4 BUCKETS TBLPROPERTIES ('no_auto_compaction'='true')"
sql "INSERT INTO planes
      SELECT tailnum, year, manufacturer, model, seats FROM read_csv('planes.csv')" | tee load.log
loaded=$(sed -n 's/.*, version \([0-9]*\) .*/\1/p' load.log)
fleet planes
files

heading "2. Airbus is there under two names. An update deletes the old rows and adds new ones"
sql "UPDATE planes SET manufacturer = 'AIRBUS' WHERE manufacturer = 'AIRBUS INDUSTRIE'"
files

heading "3. Retire the old planes. No file is rewritten"
sql "DELETE FROM planes WHERE year < 1990"
fleet planes
files

heading "4. Every commit is a snapshot. Ask for the table as it was loaded"
fleet "planes VERSION AS OF $loaded"

heading "5. Compact. Without no_auto_compaction, Skep would have done this by itself"
sql "ALTER TABLE planes COMPACT 'major' AND WAIT"
files

heading "6. The rows are the same, and so is the past"
sql "SELECT (SELECT count(*) FROM planes) AS planes_now,
             (SELECT count(*) FROM planes VERSION AS OF $loaded) AS planes_loaded"

printf '\nThese are ORC files in the ACID layout of Hive. For a shell of your own, run:\n'
printf '  cargo run -p skep-cli\n'
