//! Downloads a folder from the test HDFS through its REST API, which is much quicker than starting
//! Hadoop's own client. `Job::hdfs` calls it.

use std::collections::BTreeMap;

use super::{FileTree, http, json};

pub fn fetch(root: &str) -> FileTree {
    let ask = |path: &str, operation: &str| {
        let url = format!("http://127.0.0.1:9870/webhdfs/v1{root}/{path}?op={operation}");
        let (status, body) = http::get(&url).unwrap_or_else(|error| panic!("{url}: {error:?}"));
        assert!(status < 400, "{url}: status {status}");
        body
    };
    let mut files = BTreeMap::new();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        let listing = json(str::from_utf8(&ask(&folder, "LISTSTATUS")).unwrap());
        for entry in listing["FileStatuses"]["FileStatus"].as_array().unwrap() {
            let path = folder.clone() + entry["pathSuffix"].as_str().unwrap();
            if entry["type"] == "DIRECTORY" {
                folders.push(path + "/");
            } else {
                files.insert(path.clone(), ask(&path, "OPEN"));
            }
        }
    }
    FileTree(files)
}
