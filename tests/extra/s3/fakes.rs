//! Servers on loopback that misbehave as MinIO will not.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

/// Gives its URL.
fn serve(talk: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let talk = talk.clone();
            std::thread::spawn(move || talk(client));
        }
    });
    url
}

/// Calls `pass` with what comes, until it says no or the line ends.
fn each_piece(mut from: &TcpStream, mut pass: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && pass(&buffer[..length])
    {}
}

#[derive(Clone, Copy)]
pub enum Loss {
    Request,
    Reply,
}

/// A line to MinIO that loses the completions of uploads, or their replies.
pub struct Line {
    loss: Loss,
    pub has_lost: AtomicBool,
}

impl Line {
    pub fn open(loss: Loss) -> (Arc<Self>, String) {
        let line = Arc::new(Self { loss, has_lost: AtomicBool::new(false) });
        (line.clone(), serve(move |client| line.carry(&client)))
    }

    fn carry(&self, mut client: &TcpStream) {
        let server = TcpStream::connect("127.0.0.1:19000").unwrap();
        let mut server = &server;
        let loses_reply = &AtomicBool::new(false);
        let lose = || {
            self.has_lost.store(true, SeqCst);
            false
        };
        let hang_up = move || [client, server].map(|end| drop(end.shutdown(Shutdown::Both)));
        std::thread::scope(|scope| {
            scope.spawn(move || {
                each_piece(server, |piece| {
                    if loses_reply.load(SeqCst) { lose() } else { client.write_all(piece).is_ok() }
                });
                hang_up();
            });
            each_piece(client, |piece| {
                let first = String::from_utf8_lossy(piece.split(|&b| b == b'\n').next().unwrap());
                let completes = first.starts_with("POST ") && first.contains("uploadId=");
                match completes.then_some(self.loss) {
                    Some(Loss::Request) => return lose(),
                    Some(Loss::Reply) => loses_reply.store(true, SeqCst),
                    None => {}
                }
                server.write_all(piece).is_ok()
            });
            hang_up();
        });
    }
}

/// An empty store that takes every put, whatever its condition. Gives its URL, and the puts so far.
pub fn careless_store() -> (String, Arc<Mutex<Vec<String>>>) {
    let puts = Arc::new(Mutex::new(Vec::new()));
    let seen = puts.clone();
    let url = serve(move |client| {
        each_piece(&client, |piece| {
            let request = String::from_utf8_lossy(piece);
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
                // The body of a request.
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
