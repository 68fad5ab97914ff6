-- Skep owns the files of a managed table, and only reads those of an external one.

CREATE DATABASE IF NOT EXISTS constituents_db;
USE constituents_db;
SHOW DATABASES;

CREATE TABLE IF NOT EXISTS constituents_tb (symbol STRING, name STRING, sector STRING)
  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',';
DESCRIBE FORMATTED constituents_tb;

-- Without LOCAL, loading moves the files. Nothing says to skip the header, so it counts as a row.
!sh mkdir incoming && cp constituents.csv incoming
LOAD DATA INPATH 'incoming' INTO TABLE constituents_tb;
SELECT count(*) AS with_header FROM constituents_tb;
!sh find incoming warehouse/constituents_db.db -name '*.csv'

-- Dropping a managed table removes its directory.
DROP TABLE constituents_tb;
!sh test ! -e warehouse/constituents_db.db/constituents_tb && echo 'the directory is gone'

CREATE EXTERNAL TABLE IF NOT EXISTS constituents_tb (symbol STRING, name STRING, sector STRING)
  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' TBLPROPERTIES ("skip.header.line.count"="1");
DESCRIBE FORMATTED constituents_tb;

-- With LOCAL, loading copies.
LOAD DATA LOCAL INPATH 'constituents.csv' INTO TABLE constituents_tb;
SELECT count(*) AS without_header FROM constituents_tb;

-- A comma within quotes is part of the value.
SELECT name FROM constituents_tb WHERE symbol = 'CB';

-- An external table's file outlives the table, and the database too.
DROP TABLE constituents_tb;
SHOW TABLES;
DROP DATABASE IF EXISTS constituents_db;
!sh find warehouse/constituents_db.db -name '*.csv'
