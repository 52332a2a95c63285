-- One replica suits a laptop. On a cluster, create the keyspace with NetworkTopologyStrategy.
CREATE KEYSPACE IF NOT EXISTS words
    WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1};

CREATE TABLE IF NOT EXISTS words.counts (word text PRIMARY KEY, count bigint);
