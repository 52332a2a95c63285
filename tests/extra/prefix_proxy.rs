//! A reverse proxy that serves another server under a path prefix, as an ingress does. It removes
//! the prefix, sends no redirects, and answers 404 outside the prefix.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

/// Serves `upstream` under `prefix`, such as `/ops/rainband`, until the tests end. Returns the URL
/// of the prefix, without a trailing slash.
pub fn serve(prefix: &'static str, upstream: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}{prefix}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = upstream.clone();
            std::thread::spawn(move || forward(client, prefix, &upstream));
        }
    });
    url
}

/// Forwards one `GET` request, and closes the connection.
fn forward(mut client: TcpStream, prefix: &str, upstream: &str) -> io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some(rest) = head.first().and_then(|line| line.strip_prefix(&format!("GET {prefix}")))
    else {
        return client.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n");
    };
    let mut request = format!("GET /{}\r\n", rest.strip_prefix('/').unwrap_or(rest));
    for header in head[1..].iter().filter(|header| !header.starts_with("Connection:")) {
        request += &format!("{header}\r\n");
    }
    request += "Connection: close\r\n\r\n";
    let mut server = TcpStream::connect(upstream)?;
    server.write_all(request.as_bytes())?;
    io::copy(&mut server, &mut client).map(drop)
}
