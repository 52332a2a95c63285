//! What takes requests, logs and uploads.

use super::Kind::*;
use super::{Keys, key};

pub(crate) const DOOR: Keys = &[
    key(
        "token",
        Text,
        "With `http`: then needed as `Authorization: Bearer TOKEN`, or as `?token=`. There is \
         no TLS; put a proxy in front",
    ),
    key(
        "allow_origin",
        List,
        "With `http`: the sites whose pages may use it, or `*`. On loopback and with no token, \
         it answers to no other host names than these and `localhost`",
    ),
];

pub(crate) const LISTEN: Keys = &[key(
    "name",
    Text,
    "Its positions and dead letters go by it; by default `http`, `logs` or `uploads`",
)];

pub(crate) const HTTP: Keys = &[
    key(
        "http",
        Scalar,
        "Where it listens, such as `127.0.0.1:8080`. A port alone is on loopback. The workers \
         on one host share it",
    ),
    key("max_body_size", Size, "With `http`: of a request, also after unpacking").or("8MiB"),
    key(
        "max_pending_size",
        Size,
        "With `http`: all that waits, with 200 bytes more for each record",
    )
    .or("64MiB"),
    key("timeout", Duration, "With `http`: of a request").or("30s"),
];

pub(crate) const LOGS: Keys = &[
    key("logs", List, "Globs of log files"),
    key(
        "start",
        Choice(&["earliest", "latest"]),
        "With `logs`: `latest` skips what is in the files at the very first start",
    )
    .or("earliest"),
];

pub(crate) const UPLOADS: Keys = &[
    key(
        "uploads",
        Text,
        "A folder: a path, or a URL of `hdfs`, `s3`, `ftp` or `sftp`. Folders below it are read \
         too",
    ),
    key("glob", Text, "With `uploads`: which paths within it are read, such as `*.jsonl`"),
    key(
        "marker",
        Text,
        "With `uploads`: an ending such as `.done`. `a.txt` is then read once `a.txt.done` is \
         there; if that is the older one, after `quiet`",
    ),
    key(
        "quiet",
        Duration,
        "With `uploads`: how long a file must be seen with the same size and time",
    )
    .or("30s"),
];

pub(crate) const POLL: Keys = &[key(
    "poll",
    Duration,
    "How often it looks for news; by default 500 ms for `logs`, and 5 s for `uploads`",
)];

pub(crate) const FTP: Keys = &[
    key("username", Text, "For FTP and SFTP"),
    key("password", Text, "FTP sends it in the clear. There is no FTPS"),
];

pub(crate) const SFTP: Keys = &[
    key("private_key_file", Text, "For SFTP: a file, which `password` unlocks"),
    key(
        "host_key",
        List,
        "For SFTP, required: what `ssh-keyscan HOST | ssh-keygen -lf -` prints, as `SHA256:...`",
    ),
];

pub(crate) const DRPC: Keys = &[
    key("http", Scalar, "Where it listens. A port alone is on loopback").or("127.0.0.1:3772"),
    key(
        "timeout",
        Duration,
        "Then the answer is 504. The request goes on, and counts until it ends",
    )
    .or("30s"),
    key("max_requests", Number, "For each function and worker. Beyond it, the answer is 429")
        .or("32"),
    key("max_body_size", Size, "Beyond it, the answer is 413").or("1MiB"),
];
