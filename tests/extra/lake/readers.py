"""Spark and Polars: readers.py PLAN. The plan is a JSON list of queries, and this prints the rows of each as text.

A query has a Parquet `folder` for Polars or pyarrow, or Spark's `statements` and then a `select`.
"""

import json
import os
import sys
from glob import glob
from pathlib import Path

import polars
import pyarrow.parquet
from pyspark.sql import SparkSession

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.extraClassPath", ":".join(glob(os.environ["SPARK_JARS"])))
    .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -Duser.timezone=UTC")
    .config("spark.ui.enabled", "false")
    .config("spark.sql.shuffle.partitions", "1")
    .enableHiveSupport()
    .getOrCreate()
)


def rows(query):
    match query:
        case {"reader": "polars", "folder": folder, "columns": columns}:
            files = sorted(Path(folder).rglob("*.parquet"))
            table = polars.concat([polars.read_parquet(file) for file in files], how="diagonal")
            return table.select(columns).sort(columns[0]).rows()
        case {"reader": "pyarrow", "folder": folder, "columns": columns}:
            return sorted(tuple(row.values()) for row in pyarrow.parquet.read_table(folder).select(columns).to_pylist())
        case {"statements": statements, "select": select}:
            for statement in filter(str.strip, statements.split(";\n")):
                spark.sql(statement)
            return spark.sql(select).collect()
    raise ValueError(query)


plan = json.loads(Path(sys.argv[1]).read_text())
print(json.dumps([[" ".join(map(str, row)) for row in rows(query)] for query in plan]))
