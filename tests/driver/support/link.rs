//! A relay in front of the lab's S3 server, which counts what is sent through it and can break as links and stores do.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Ends each connection.
    Cut,
    /// Passes nothing on, and keeps the connections open.
    Silent,
    /// Refuses each write with 503 SlowDown.
    Throttled,
    /// Refuses each write as a store does whose quota is used up.
    Full,
}

#[derive(Default)]
struct State {
    sent: usize,
    /// The fault, and how many bytes have been sent when it begins.
    fault: Option<(Fault, usize)>,
    hits: usize,
    /// A connection ends once this has changed.
    resets: usize,
    is_closed: bool,
}

pub struct Link {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Link {
    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = link.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().is_closed) {
                let (state, server) = (state.clone(), TcpStream::connect(&server).unwrap());
                thread::spawn(move || {
                    let _ = relay(&client, &server, &state);
                    let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
                });
            }
        });
        link
    }

    pub fn sent(&self) -> usize {
        self.state.lock().unwrap().sent
    }

    pub fn break_after(&self, mib: usize, fault: Fault) {
        let mut state = self.state.lock().unwrap();
        (state.fault, state.hits) = (Some((fault, state.sent + (mib << 20))), 0);
    }

    pub async fn await_fault(&self) {
        super::eventually("a request meet the fault", async || self.state.lock().unwrap().hits > 0).await;
    }

    /// Ends the open connections. Those of a killed process still hold megabytes, which would count as sent later.
    pub fn reset(&self) {
        self.state.lock().unwrap().resets += 1;
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().fault = None;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.mend();
        self.state.lock().unwrap().is_closed = true;
        let _ = TcpStream::connect(&self.address);
    }
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut answers, &mut back).and(back.shutdown(Shutdown::Both)));
    let (mut buffer, resets) = (vec![0; 64 << 10], state.lock().unwrap().resets);
    loop {
        let length = client.read(&mut buffer)?;
        let bytes = &buffer[..length];
        loop {
            match fault_for(bytes, state) {
                None => break,
                Some(Fault::Cut) => return Ok(()),
                Some(Fault::Silent) => thread::sleep(Duration::from_millis(20)),
                Some(Fault::Throttled) => return refuse(client, "503 Slow Down", "SlowDown"),
                Some(Fault::Full) => return refuse(client, "403 Forbidden", "QuotaExceeded"),
            }
        }
        if bytes.is_empty() || state.lock().unwrap().resets != resets {
            return Ok(());
        }
        server.write_all(bytes)?;
        state.lock().unwrap().sent += length;
    }
}

fn fault_for(bytes: &[u8], state: &Mutex<State>) -> Option<Fault> {
    let mut state = state.lock().unwrap();
    let (fault, _) = state.fault.filter(|(_, from)| state.sent >= *from)?;
    let applies = matches!(fault, Fault::Cut | Fault::Silent) || bytes.starts_with(b"PUT /");
    state.hits += usize::from(applies);
    applies.then_some(fault)
}

fn refuse(mut client: &TcpStream, status: &str, code: &str) -> io::Result<()> {
    let body = format!("<Error><Code>{code}</Code><Message>not now</Message></Error>");
    write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    // Closing with the request unread would reset the connection, and lose the answer.
    io::copy(&mut client, &mut io::sink()).map(drop)
}
