//! A TCP proxy on loopback that can stall. A stalled proxy accepts connections and keeps them open,
//! but forwards nothing, so its clients see a server that hangs. Other tests go on using the server.
//!
//! Kafka and the NameNode tell their clients which addresses to use next. Their proxies replace the
//! port in those answers, so that the clients do not bypass the proxy.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// Forwards connections to one server. Dropping the value ends a stall.
pub struct StallingProxy {
    pub address: SocketAddr,
    gate: Arc<Gate>,
}

/// Holds the forwarding threads back during a stall.
#[derive(Default)]
struct Gate {
    is_stalled: Mutex<bool>,
    resumed: Condvar,
}

/// Bytes in a server's answers, and the bytes of the same length that the client gets instead.
#[derive(Clone)]
struct Replacement {
    original: Vec<u8>,
    replaced: Vec<u8>,
}

impl StallingProxy {
    /// Starts a proxy on a free port. `server` is a host and a port.
    pub fn to(server: &str) -> Self {
        Self::start(listen_on_any_port(), server, None)
    }

    pub fn to_kafka() -> Self {
        let listener = listen_on_any_port();
        let broker = |port: u16| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat();
        let own_port = listener.local_addr().unwrap().port();
        let replacement = Replacement { original: broker(9092), replaced: broker(own_port) };
        Self::start(listener, "127.0.0.1:9092", Some(replacement))
    }

    /// The proxy's port takes two bytes as a varint, as the DataNode's does.
    pub fn to_data_node() -> Self {
        let bind = |_| TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..12_000))).ok();
        Self::start((0..).find_map(bind).unwrap(), "127.0.0.1:9866", None)
    }

    /// Starts a proxy whose clients reach the DataNode through `data_node`.
    pub fn to_name_node(data_node: &Self) -> Self {
        // The field `xferPort` of Hadoop's `DatanodeIDProto`, and the tag of the next field.
        let field = |port: u16| vec![0x20, port as u8 | 0x80, (port >> 7) as u8, 0x28];
        let replacement =
            Replacement { original: field(9866), replaced: field(data_node.address.port()) };
        Self::start(listen_on_any_port(), "127.0.0.1:8020", Some(replacement))
    }

    fn start(listener: TcpListener, server: &str, in_answers: Option<Replacement>) -> Self {
        let proxy = Self { address: listener.local_addr().unwrap(), gate: Arc::default() };
        let gate = proxy.gate.clone();
        let server = server.to_owned();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&server) else { continue };
                forward(&client, &server, &gate, None);
                forward(&server, &client, &gate, in_answers.clone());
            }
        });
        proxy
    }

    /// Stops forwarding in both directions. No data is lost.
    pub fn stall(&self) {
        *self.gate.is_stalled.lock() = true;
    }

    pub fn resume(&self) {
        *self.gate.is_stalled.lock() = false;
        self.gate.resumed.notify_all();
    }
}

impl Drop for StallingProxy {
    fn drop(&mut self) {
        self.resume();
    }
}

fn listen_on_any_port() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

impl Replacement {
    /// Addresses come in short answers, which arrive as one chunk.
    fn apply(&self, mut chunk: &mut [u8]) {
        let length = self.original.len();
        while let Some(start) = chunk.windows(length).position(|bytes| bytes == self.original) {
            chunk[start..start + length].copy_from_slice(&self.replaced);
            chunk = &mut chunk[start + length..];
        }
    }
}

/// Copies one direction of a connection on a new thread, until either side closes it. The other
/// direction stays open, because an HDFS client stops writing before it has read its last acks.
fn forward(from: &TcpStream, to: &TcpStream, gate: &Arc<Gate>, replacement: Option<Replacement>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    let gate = gate.clone();
    drop(to.set_nodelay(true));
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if let Some(replacement) = &replacement {
                replacement.apply(&mut buffer[..length]);
            }
            gate.resumed.wait_while(&mut gate.is_stalled.lock(), |is_stalled| *is_stalled);
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Write));
    });
}
