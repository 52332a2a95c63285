//! Declares the settings keys `properties`, `principal` and `keytab`, whose values `access.rs` reads.
//! The sections of the file sink and of the uploads listener include these keys.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};

/// The client options and credentials for an HDFS or S3 URL.
pub(crate) const STORE: Keys = &[
    key(
        "properties",
        Table,
        "Options of the storage client: Hadoop properties for HDFS, or [S3 \
         options](../guide/toml.md#s3). The HDFS client also reads `HADOOP_CONF_DIR` and \
         `HADOOP_USER_NAME`.",
    ),
    key(
        "principal",
        Text,
        "The [Kerberos](../operations/security.md#hdfs) principal for HDFS, such as \
         `etl@EXAMPLE.COM`.",
    ),
    key("keytab", Text, "The path of the Kerberos keytab file for `principal`."),
];
