"""Prints the name, the type and the values of each column of the Parquet files in a folder.

Usage: print_columns.py FOLDER
"""

import sys
from datetime import date
from decimal import Decimal

import pyarrow.parquet as pq

table = pq.read_table(sys.argv[1])
for field in table.schema:
    values = [str(value) if isinstance(value, (date, Decimal)) else value for value in table[field.name].to_pylist()]
    print(field.name, field.type, values)
