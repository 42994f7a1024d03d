//! Fault proxies for servers that tell clients each other's ports.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use crate::port::loopback;
use crate::{Proxy, free_port};

/// A proxy for each port. Where a reply names one of the ports, the client gets its proxy's.
pub fn proxies(ports: &[u16]) -> Vec<Proxy> {
    let relays: Vec<_> = ports.iter().map(|_| free_port()).collect();
    let proxies: Vec<_> = relays.iter().map(|&relay| Proxy::to(relay)).collect();
    // All test ports have five digits, so lengths stay right.
    let swap = |(port, proxy): (&u16, &Proxy)| [*port, proxy.port()].map(|it| format!("{it}\r\n"));
    let swaps: Arc<[_]> = ports.iter().zip(&proxies).map(swap).collect();
    for (&port, relay) in ports.iter().zip(relays) {
        let listener = TcpListener::bind(loopback(relay)).expect("cannot listen");
        let swaps = swaps.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                drop(join(client, port, swaps.clone()));
            }
        });
    }
    proxies
}

fn join(client: TcpStream, port: u16, swaps: Arc<[[String; 2]]>) -> std::io::Result<()> {
    let server = TcpStream::connect(loopback(port))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let requests = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || copy(requests.0, requests.1, &[]));
    thread::spawn(move || copy(server, client, &swaps));
    Ok(())
}

fn copy(mut from: TcpStream, mut to: TcpStream, swaps: &[[String; 2]]) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let bytes = &mut buffer[..length];
        for at in 1..length {
            let starts_a_number = matches!(bytes[at - 1], b':' | b'\n');
            let is_here = |[old, _]: &&[String; 2]| {
                starts_a_number && bytes[at..].starts_with(old.as_bytes())
            };
            if let Some([_, new]) = swaps.iter().find(is_here) {
                bytes[at..at + new.len()].copy_from_slice(new.as_bytes());
            }
        }
        if to.write_all(bytes).is_err() {
            break;
        }
    }
    drop(to.shutdown(Shutdown::Write));
}
