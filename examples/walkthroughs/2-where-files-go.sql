-- Where a table's files are, and what becomes of them.

-- Classic Hive keeps a managed table as text. Skep's default is transactional ORC.
SET hive.default.fileformat.managed=TextFile;

create table samp(str string);
load data local inpath 'file1.txt' into table samp;
select str from samp order by str;
!sh find warehouse/samp -name '*.txt'

drop table samp;
!sh test ! -e warehouse/samp && echo 'the directory is gone'

-- An external table can be anywhere.
create external table sample(str string) location 'mydir';
load data local inpath 'samp.txt' into table sample;

-- It reads the files that others put there, too.
!sh cp file1.txt mydir
select count(*) as lines from sample;

drop table sample;
!sh ls mydir
