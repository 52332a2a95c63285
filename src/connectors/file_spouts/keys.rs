//! The keys of the listeners that read files: `LogSpout` and `UploadSpout`. The connector catalog
//! combines these tables into the `[[listen]]` section.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};

/// The keys of a `[[listen]]` section that has `logs`.
pub(crate) const LOGS: Keys = &[
    key("logs", List, "Glob patterns of the log files to follow. Each line becomes a message."),
    key(
        "start",
        Choice(&["earliest", "latest"]),
        "With `logs`, where the very first run starts: `earliest` reads the lines that the \
         files already have, and `latest` skips them.",
    )
    .with_default("earliest"),
];

/// The keys of a `[[listen]]` section that has `uploads`.
pub(crate) const UPLOADS: Keys = &[
    key(
        "uploads",
        Text,
        "The folder whose finished files are read, including its subfolders: a path, or an \
         `hdfs`, `s3`, `ftp` or `sftp` URL.",
    ),
    key(
        "glob",
        Text,
        "With `uploads`, a glob pattern that selects the paths to read within the folder, such \
         as `*.jsonl`.",
    ),
    key(
        "marker",
        Text,
        "With `uploads`, the suffix of the file that marks an upload as finished. With `.done`, \
         `a.txt` is read once `a.txt.done` exists. If the marker is older than the upload, the \
         listener also waits for `quiet`.",
    ),
    key(
        "quiet",
        Duration,
        "With `uploads`, how long a file's size and modification time must stay unchanged \
         before the file counts as finished.",
    )
    .with_default("30s"),
];

/// The key that both listeners have.
pub(crate) const POLL: Keys = &[key(
    "poll",
    Duration,
    "The interval between checks for new lines or files. The default is 500 ms for `logs`, \
         and 5 s for `uploads`.",
)];

/// The credentials for an `ftp` or `sftp` URL.
pub(crate) const FTP: Keys = &[
    key("username", Text, "The user name for an FTP or SFTP server."),
    key(
        "password",
        Text,
        "The password for an FTP or SFTP server. FTP sends it unencrypted, and FTPS is not \
         supported.",
    ),
];

/// The additional keys for an `sftp` URL.
pub(crate) const SFTP: Keys = &[
    key(
        "private_key_file",
        Text,
        "For SFTP, the path of the user's private key. If the key is encrypted, `password` \
         decrypts it.",
    ),
    key(
        "host_key",
        List,
        "The accepted fingerprints of the SFTP server's host key, each as `SHA256:...`. \
         Required for SFTP. `ssh-keyscan HOST | ssh-keygen -lf -` prints them.",
    ),
];
