CREATE KEYSPACE IF NOT EXISTS copy WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1};

CREATE TABLE IF NOT EXISTS copy.customers (
    id int PRIMARY KEY,
    plan text,
    coupon text,
    notes text
);
