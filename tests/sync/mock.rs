//! An HTTP server on loopback whose answers a test writes, for what no real server does on request.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

#[derive(Clone)]
pub struct Request {
    /// With the query.
    pub path: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Reply {
    status: u16,
    headers: Vec<Vec<u8>>,
    body: Vec<u8>,
    /// How many bytes are left unsent.
    missing: usize,
}

impl Reply {
    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }

    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new(), missing: 0 }
    }

    pub fn redirect(to: &str) -> Self {
        Self::status(302).with("Location", to)
    }

    pub fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push([name.as_bytes(), b": ", value.as_ref(), b"\r\n"].concat());
        self
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// The connection closes before the last byte.
    pub fn cut_short(self) -> Self {
        Self { missing: 1, ..self }
    }

    /// The connection closes with no answer at all.
    pub fn none() -> Self {
        Self { missing: usize::MAX, ..Self::status(200) }
    }
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn start(mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = mock.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read(&stream) else { continue };
                let Reply { status, headers, body, missing } = answer(&request);
                requests.lock().unwrap().push(request);
                let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
                let all = [head.as_bytes(), &headers.concat(), b"\r\n", &body].concat();
                let _ = stream.write_all(&all[..all.len().saturating_sub(missing)]);
            }
        });
        mock
    }

    /// The requests since this was last asked.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Request {
    /// A parameter of the query, decoded.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let query = self.path.split_once('?')?.1.as_bytes();
        url::form_urlencoded::parse(query).find(|(key, _)| key == name).map(|(_, value)| value.into())
    }

    pub fn authorization(&self) -> Option<&str> {
        self.headers.get("authorization").map(String::as_str)
    }
}

/// `None` if the client has sent nothing.
fn read(stream: &TcpStream) -> Option<Request> {
    let mut input = BufReader::new(stream);
    let lines: Vec<String> = (&mut input).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let headers: HashMap<String, String> = lines
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.into()))
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    input.read_exact(&mut body).unwrap();
    Some(Request { path: lines.first()?.split(' ').nth(1).unwrap().into(), headers, body })
}
