//! HTTP/1 for probes, scrapers and CAs: one request a connection, bounded in number, size and time.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

pub(crate) struct Endpoint {
    listener: TcpListener,
    runtime: Runtime,
}

impl Endpoint {
    /// It takes the socket with that address from those `inherited`, if there is one.
    pub(crate) fn bind(address: SocketAddr, inherited: &mut Vec<std::net::TcpListener>) -> io::Result<Self> {
        // systemd binds a bare port number to `[::]`, for both families.
        let both = address.ip().is_unspecified().then(|| (Ipv6Addr::UNSPECIFIED, address.port()).into());
        let fits = |socket: &mut std::net::TcpListener| {
            let takes_ipv4 = || SockRef::from(&*socket).only_v6().is_ok_and(|only| !only);
            socket.local_addr().is_ok_and(|own| own == address || Some(own) == both && takes_ipv4())
        };
        let inherited = inherited.extract_if(.., fits).next();
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async {
            match inherited {
                Some(socket) => socket.set_nonblocking(true).and_then(|()| TcpListener::from_std(socket)),
                None => TcpListener::bind(address).await,
            }
        })?;
        Ok(Self { listener, runtime })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers `GET` and `HEAD` with what `answer` makes of the request and the peer, until `stop` ends.
    pub(crate) fn serve(
        self,
        stop: impl Future,
        answer: impl Fn(&Request<Incoming>, IpAddr) -> Response + Send + Sync + 'static,
    ) {
        let shared = Arc::new(Shared { answer, open: Mutex::default() });
        let accepting = async {
            for number in 0.. {
                let Ok((socket, peer)) = self.listener.accept().await else {
                    sleep(ACCEPT_RETRY).await;
                    continue;
                };
                let (mut open, own) = (shared.open.lock().await, shared.clone());
                let task = tokio::spawn(async move {
                    let _ = timeout(DEADLINE, own.exchange(number, socket, peer.ip())).await;
                });
                open.0.insert(number, Connection { task, response_size: 0 });
                open.trim().await;
                drop(open);
                // So that a newcomer is heard before more of them push it out.
                yield_now().await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                () = accepting => {}
                _ = stop => {}
            }
        });
    }
}

struct Shared<F> {
    answer: F,
    /// Held until those that must go have gone, so that nothing is added meanwhile.
    open: Mutex<Connections>,
}

impl<F: Fn(&Request<Incoming>, IpAddr) -> Response> Shared<F> {
    async fn exchange(&self, number: u64, mut socket: TcpStream, peer: IpAddr) {
        let service = service_fn(|request: Request<Incoming>| async move {
            let mut open = self.open.lock().await;
            let Response(response) = match *request.method() {
                Method::GET | Method::HEAD => (self.answer)(&request, peer),
                _ => Response::text(StatusCode::NOT_IMPLEMENTED, "use GET"),
            };
            open.0.entry(number).and_modify(|own| own.response_size = response.body().len());
            open.trim().await;
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(LARGEST_REQUEST);
        // hyper has answered a bad request by the time that it reports it.
        let _ = http.serve_connection(TokioIo::new(&mut socket), service).await;
        // Closing with input unread would reset the response away.
        let _ = tokio::io::copy(&mut socket.take(4 * LARGEST_REQUEST as u64), &mut tokio::io::sink()).await;
    }
}

/// By the order of arrival.
#[derive(Default)]
struct Connections(BTreeMap<u64, Connection>);

struct Connection {
    task: JoinHandle<()>,
    response_size: usize,
}

impl Connections {
    /// The oldest go first, so that silent sockets cannot keep a probe out.
    async fn trim(&mut self) {
        self.0.retain(|_, each| !each.task.is_finished());
        while self.is_crowded()
            && let Some((_, oldest)) = self.0.pop_first()
        {
            // If it is the caller's own, the caller ends here.
            oldest.task.abort();
            let _ = oldest.task.await;
        }
    }

    fn is_crowded(&self) -> bool {
        let held: usize = self.0.values().map(|each| each.response_size).sum();
        self.0.len() > if held > MOST_BYTES_HELD { 1 } else { MOST_CONNECTIONS }
    }
}

pub(crate) struct Response(hyper::Response<String>);

impl Response {
    pub(crate) fn ok(content_type: &'static str, body: String) -> Self {
        let mut response = hyper::Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self(response)
    }

    pub(crate) fn text(status: StatusCode, line: &str) -> Self {
        let mut this = Self::ok("text/plain", format!("{line}\n"));
        *this.0.status_mut() = status;
        this
    }
}

/// Within the descriptors that the engine leaves free.
const MOST_CONNECTIONS: usize = 32;
const MOST_BYTES_HELD: usize = 64 << 20;
const LARGEST_REQUEST: usize = 8 << 10;
const DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[test]
fn an_unread_response_gives_way_when_two_are_too_large_to_hold() {
    use std::io::{Read, Write};

    let (endpoint, size) =
        (Endpoint::bind(([127, 0, 0, 1], 0).into(), &mut Vec::new()).unwrap(), MOST_BYTES_HELD / 2 + 1);
    let address = endpoint.address().unwrap();
    std::thread::spawn(move || {
        endpoint.serve(std::future::pending::<()>(), move |_, _| Response::ok("text/plain", "a".repeat(size)))
    });
    let [older, newer] = [(); 2].map(|()| {
        let mut socket = std::net::TcpStream::connect(address).unwrap();
        socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        socket.read_exact(&mut [0]).unwrap();
        socket
    });
    let is_whole = |mut socket| io::copy(&mut socket, &mut io::sink()).is_ok_and(|count| count > size as u64);
    assert_eq!([newer, older].map(is_whole), [true, false]);
}
