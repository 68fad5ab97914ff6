CREATE TABLE keyed (
  id BIGINT PRIMARY KEY, name STRING, city STRING, day DATE, price DECIMAL(12,2), weight DOUBLE,
  stock INT, listed BOOLEAN
);
INSERT INTO keyed VALUES
  (1, 'nut', 'Oslo', '2024-05-01', 0.10, 0.5, 7, true),
  (2, 'bolt', 'Lima', '2024-05-02', 0.25, 1.5, 9, false);
CREATE TABLE log AS SELECT * FROM keyed;
