//! A TCP proxy on loopback that can stall. A stalled proxy accepts connections and keeps them open,
//! but forwards nothing, so its clients see a server that hangs. Other tests go on using the server.
//!
//! A client that learns further addresses from its server bypasses the proxy for those, as Kafka's
//! clients do, and HDFS's for DataNodes.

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

impl StallingProxy {
    /// Starts a proxy on a free port. `server` is a host and a port.
    pub fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), gate: Arc::default() };
        let gate = proxy.gate.clone();
        let server = server.to_owned();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&server) else { continue };
                forward(&client, &server, &gate);
                forward(&server, &client, &gate);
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

/// Copies one direction of a connection on a new thread, until either side closes it.
fn forward(from: &TcpStream, to: &TcpStream, gate: &Arc<Gate>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    let gate = gate.clone();
    drop(to.set_nodelay(true));
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            gate.resumed.wait_while(&mut gate.is_stalled.lock(), |is_stalled| *is_stalled);
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    });
}
