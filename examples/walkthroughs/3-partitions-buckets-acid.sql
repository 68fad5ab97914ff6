-- From a text file to a partitioned, bucketed, transactional table.

CREATE EXTERNAL TABLE stocks_ext (exch STRING, symbol STRING, ymd STRING, price_open FLOAT,
  price_high FLOAT, price_low FLOAT, price_close FLOAT, volume INT, price_adj_close FLOAT)
  ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' LINES TERMINATED BY '\n' STORED AS TEXTFILE;
LOAD DATA LOCAL INPATH 'daily.tsv' INTO TABLE stocks_ext;

CREATE TABLE stocks (symbol STRING, ymd STRING, price_close FLOAT, volume INT)
  PARTITIONED BY (exch STRING, yr STRING) CLUSTERED BY (symbol) INTO 10 BUCKETS
  STORED AS ORC TBLPROPERTIES ('transactional'='true');

-- One partition key is static. The other is dynamic, and comes from the query's last column.
INSERT INTO TABLE stocks PARTITION (exch='NYSE', yr)
  SELECT symbol, ymd, price_close, volume, substr(ymd, 1, 4) FROM stocks_ext;
SHOW PARTITIONS stocks;

-- Only a transactional table can change like this: `UPDATE stocks_ext` is refused.
UPDATE stocks SET price_close = price_close / 2 WHERE symbol RLIKE '^C(A|B)$';
DELETE FROM stocks WHERE volume = 0;

-- Major compaction merges a partition's deltas into one base.
ALTER TABLE stocks PARTITION (exch='NYSE', yr='2009') COMPACT 'major' AND WAIT;
SHOW COMPACTIONS;
!sh ls -d warehouse/stocks/exch=NYSE/yr=2009/base_*/bucket_*

-- A new bucket count rewrites the rows, in one transaction.
ALTER TABLE stocks CLUSTERED BY (symbol) INTO 16 BUCKETS;
SELECT symbol, count(*) AS days, max(price_close) AS highest
  FROM stocks GROUP BY symbol ORDER BY symbol;
