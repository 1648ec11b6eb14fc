//! A loopback web server that records what it is asked, and misbehaves on request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::process::PATIENCE;
use super::terminal::Server;

pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) path: String,
    /// With names in lower case.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

/// A header `x-promised-length` sets the stated length, whatever the body holds.
pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    /// Answers with this status and no body.
    Status(u16),
    ChangeByte,
    /// Promises the whole body, and hangs up halfway through it.
    CutShort,
    /// Hangs up without a word.
    HangUp,
    /// Sends nothing until the client leaves.
    Stall,
    /// The same, halfway through the body.
    StallInBody,
    /// Sends the body two bytes a second.
    Drip,
    /// Answers 429, and asks for a pause of this many seconds.
    Busy(u32),
    /// Answers 200 with a web page.
    LoginPage,
}

/// Dropping it stops it.
pub(crate) struct Http {
    address: SocketAddr,
    state: Arc<State>,
    acceptor: Option<JoinHandle<()>>,
}

type Answer = dyn Fn(&Request) -> io::Result<Response> + Send + Sync;
type Choice = dyn FnMut(&Request) -> Option<Fault> + Send;

struct State {
    answer: Box<Answer>,
    paths: Mutex<Vec<String>>,
    fault: Mutex<Option<Box<Choice>>>,
    stopping: AtomicBool,
}

impl Http {
    /// A static web site.
    pub(crate) fn folder(root: PathBuf) -> Self {
        Self::new(move |request| {
            let file = fs_err::read(root.join(request.path.trim_start_matches('/')));
            Ok(match file {
                Ok(body) if !request.path.contains("..") => {
                    Response { body, ..Response::empty(200) }
                }
                _ => Response::empty(404),
            })
        })
    }

    /// Passes every request on to a `kpm serve`.
    pub(crate) fn in_front_of(server: &Server) -> Self {
        let address = server.address();
        Self::new(move |request| forward(request, address))
    }

    pub(crate) fn new(
        answer: impl Fn(&Request) -> io::Result<Response> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(State {
            answer: Box::new(answer),
            paths: Mutex::default(),
            fault: Mutex::default(),
            stopping: AtomicBool::default(),
        });
        let shared = state.clone();
        let acceptor = thread::spawn(move || {
            let running = |_: &_| !shared.stopping.load(Ordering::SeqCst);
            for stream in listener.incoming().take_while(running).flatten() {
                let state = shared.clone();
                // On an error the connection closes, and the client reports that.
                thread::spawn(move || state.converse(stream));
            }
        });
        Self { address, state, acceptor: Some(acceptor) }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The paths asked for since the last call.
    pub(crate) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.paths.lock().unwrap())
    }

    /// Runs `action` while every path that contains `part` gets the fault.
    pub(crate) fn with_fault<T>(&self, part: &str, fault: Fault, action: impl FnOnce() -> T) -> T {
        let part = part.to_owned();
        self.with_faults(move |request| request.path.contains(&part).then_some(fault), action)
    }

    /// Runs `action` while `choose` says which requests get a fault.
    pub(crate) fn with_faults<T>(
        &self,
        choose: impl FnMut(&Request) -> Option<Fault> + Send + 'static,
        action: impl FnOnce() -> T,
    ) -> T {
        *self.state.fault.lock().unwrap() = Some(Box::new(choose));
        let outcome = action();
        *self.state.fault.lock().unwrap() = None;
        outcome
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        self.state.stopping.store(true, Ordering::SeqCst);
        // The acceptor looks at the flag when a connection wakes it.
        if TcpStream::connect(self.address).is_ok() {
            let _ = self.acceptor.take().map(JoinHandle::join);
        }
    }
}

impl State {
    fn converse(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let request = Request::read(&mut BufReader::new(&stream))?;
        self.paths.lock().unwrap().push(request.path.clone());
        let fault = self.fault.lock().unwrap().as_mut().and_then(|choose| choose(&request));
        let stall = |mut stream: TcpStream| stream.read(&mut [0]).map(drop);

        let mut response = match fault {
            Some(Fault::HangUp) => return Ok(()),
            Some(Fault::Stall) => return stall(stream),
            Some(Fault::Busy(seconds)) => {
                let headers = vec![("retry-after".into(), seconds.to_string())];
                Response { headers, ..Response::empty(429) }
            }
            Some(Fault::LoginPage) => {
                Response { body: b"\n<!doctype html><h1>Sign in".into(), ..Response::empty(200) }
            }
            Some(Fault::Status(status)) => Response::empty(status),
            _ => (self.answer)(&request)?,
        };
        let promised = response.headers.iter().find(|(name, _)| name == "x-promised-length");
        let length = promised.map_or(response.body.len(), |(_, it)| it.parse().unwrap());
        match fault {
            Some(Fault::ChangeByte) if length > 0 => response.body[length / 2] ^= 1,
            Some(Fault::CutShort | Fault::StallInBody) => response.body.truncate(length / 2),
            _ => {}
        }
        let opening = format!("HTTP/1.1 {} -", response.status);
        write_head(&mut stream, &opening, &response.headers, length)?;
        if matches!(fault, Some(Fault::Drip)) {
            // It ends when the client leaves.
            return response.body.iter().try_for_each(|byte| {
                thread::sleep(std::time::Duration::from_millis(500));
                stream.write_all(&[*byte])
            });
        }
        if request.method != "HEAD" {
            stream.write_all(&response.body)?;
        }
        if matches!(fault, Some(Fault::StallInBody)) { stall(stream) } else { Ok(()) }
    }
}

impl Request {
    /// Empty if there is none.
    pub(crate) fn header(&self, wanted: &str) -> &str {
        self.headers.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value)
    }

    pub(crate) fn forward(&self, address: SocketAddr) -> io::Result<Response> {
        forward(self, address)
    }

    fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let Head { opening: [method, path], headers } = Head::read(reader)?;
        let header = |wanted| headers.iter().find(|(name, _)| name == wanted).map(|(_, it)| it);
        if header("transfer-encoding").is_some() {
            return Err(io::Error::other("this server takes only bodies of a stated length"));
        }
        let length = header("content-length").map_or(Ok(0), |length| length.parse());
        let mut body = Vec::new();
        reader.take(length.map_err(io::Error::other)?).read_to_end(&mut body)?;
        Ok(Self { method, path, headers, body })
    }
}

impl Response {
    pub(crate) fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    /// Empty if there is none.
    pub(crate) fn header(&self, wanted: &str) -> &str {
        self.headers.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value)
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Server {
    pub(crate) fn address(&self) -> SocketAddr {
        self.url.split('/').nth(2).unwrap().parse().unwrap()
    }

    /// An empty token is not sent.
    pub(crate) fn get(&self, path: &str, token: &str) -> Response {
        self.ask("GET", path, token, &[], b"")
    }

    pub(crate) fn ask(
        &self,
        method: &str,
        path: &str,
        token: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response {
        let bearer = format!("Bearer {token}");
        let bearer = (!token.is_empty()).then_some(("authorization", bearer.as_str()));
        let headers = headers.iter().chain(&bearer).map(|&(name, it)| (name.into(), it.into()));
        let (method, path, headers) = (method.into(), path.into(), headers.collect());
        forward(&Request { method, path, headers, body: body.into() }, self.address()).unwrap()
    }
}

fn forward(request: &Request, address: SocketAddr) -> io::Result<Response> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    // An answer to HTTP/1.0 is never chunked: it ends when the connection does.
    let opening = format!("{} {} HTTP/1.0", request.method, request.path);
    write_head(&mut stream, &opening, &request.headers, request.body.len())?;
    stream.write_all(&request.body)?;

    let mut reader = BufReader::new(stream);
    let Head { opening: [_, status], headers } = Head::read(&mut reader)?;
    let mut body = Vec::new();
    reader.read_to_end(&mut body)?;
    Ok(Response { status: status.parse().map_err(io::Error::other)?, headers, body })
}

/// What comes before the body of a request or a response.
struct Head {
    /// The first two words.
    opening: [String; 2],
    headers: Vec<(String, String)>,
}

impl Head {
    fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = reader.lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let mut words = first.split(' ').map(String::from);
        let opening = [(); 2].map(|()| words.next().unwrap_or_default());
        let mut headers = Vec::new();
        for line in lines {
            let line = line?;
            let Some((name, value)) = line.split_once(':') else { break };
            headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        Ok(Self { opening, headers })
    }
}

fn write_head(
    stream: &mut TcpStream,
    opening: &str,
    headers: &[(String, String)],
    length: usize,
) -> io::Result<()> {
    let mut head = format!("{opening}\r\nconnection: close\r\ncontent-length: {length}\r\n");
    for (name, value) in headers {
        if name != "connection" && name != "content-length" {
            head += &format!("{name}: {value}\r\n");
        }
    }
    stream.set_nodelay(true)?;
    stream.write_all((head + "\r\n").as_bytes())
}
