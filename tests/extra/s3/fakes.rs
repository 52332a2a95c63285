//! Servers on loopback for the S3 faults that MinIO cannot produce: a proxy that loses requests or
//! replies, and a store that ignores conditional writes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

/// Calls `handle` on a new thread for each connection. Returns the server's URL.
fn serve(handle: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(client));
        }
    });
    url
}

/// Calls `pass` with each chunk that arrives, until `pass` returns false or the connection ends.
fn for_each_chunk(mut from: &TcpStream, mut pass: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && pass(&buffer[..length])
    {}
}

/// Which half of a call that completes a multipart upload is lost.
#[derive(Clone, Copy)]
pub enum Loss {
    Request,
    Reply,
}

/// A proxy to MinIO that closes the connection in place of forwarding an upload's completion, or
/// the reply to it.
pub struct LossyProxy {
    loss: Loss,
    pub has_lost: AtomicBool,
}

impl LossyProxy {
    /// Starts the proxy, and returns it with its URL.
    pub fn open(loss: Loss) -> (Arc<Self>, String) {
        let proxy = Arc::new(Self { loss, has_lost: AtomicBool::new(false) });
        (proxy.clone(), serve(move |client| proxy.forward(&client)))
    }

    fn forward(&self, mut client: &TcpStream) {
        let server = TcpStream::connect("127.0.0.1:19000").unwrap();
        let mut server = &server;
        let loses_reply = &AtomicBool::new(false);
        let lose = || {
            self.has_lost.store(true, SeqCst);
            false
        };
        let close_both = move || [client, server].map(|end| drop(end.shutdown(Shutdown::Both)));
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for_each_chunk(server, |chunk| {
                    if loses_reply.load(SeqCst) { lose() } else { client.write_all(chunk).is_ok() }
                });
                close_both();
            });
            for_each_chunk(client, |chunk| {
                let first = String::from_utf8_lossy(chunk.split(|&b| b == b'\n').next().unwrap());
                let completes = first.starts_with("POST ") && first.contains("uploadId=");
                match completes.then_some(self.loss) {
                    Some(Loss::Request) => return lose(),
                    Some(Loss::Reply) => loses_reply.store(true, SeqCst),
                    None => {}
                }
                server.write_all(chunk).is_ok()
            });
            close_both();
        });
    }
}

/// Starts an empty store that accepts every PUT, whatever its condition. Returns its URL, and a
/// list that collects the path of each PUT.
pub fn store_ignoring_conditions() -> (String, Arc<Mutex<Vec<String>>>) {
    let puts = Arc::new(Mutex::new(Vec::new()));
    let seen = puts.clone();
    let url = serve(move |client| {
        for_each_chunk(&client, |chunk| {
            let request = String::from_utf8_lossy(chunk);
            let mut words = request.split(' ');
            let (status, body) = match (words.next(), words.next()) {
                (Some("GET"), Some(path)) if path.contains("list-type") => {
                    (200, "<ListBucketResult/>")
                }
                (Some("GET" | "HEAD"), _) => (404, ""),
                (Some("PUT"), Some(path)) => {
                    seen.lock().push(path.to_owned());
                    (200, "")
                }
                (Some("DELETE"), _) => (204, ""),
                // This chunk is the body of a request.
                _ => return true,
            };
            let length = body.len();
            let head =
                format!("HTTP/1.1 {status} X\r\nETag: \"1\"\r\nContent-Length: {length}\r\n");
            (&client).write_all(format!("{head}\r\n{body}").as_bytes()).is_ok()
        });
    });
    (url, puts)
}
