use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use handclasp::config::ListenerMode;
use handclasp::server::ServerStats;
use handclasp::tokio::{Accepted, Paused, TlsAcceptor, TlsListener};
use handclasp::{Decision, Failure, Hello};
use handclasp_tests::wire::PATIENCE;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::app::{greets, reply};
use super::{Control, Driver, Job, Plan};

pub(super) struct Running {
    acceptor: Option<TlsAcceptor>,
    runtime: Handle,
    _ends_the_runtime: oneshot::Sender<()>,
}

pub(super) fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

pub(super) fn start(driver: Driver, job: Job, socket: std::net::TcpListener) -> Running {
    let runtime = match driver {
        Driver::TokioAcceptor | Driver::TokioListener => runtime(),
        _ => Builder::new_current_thread().enable_all().build().unwrap(),
    };
    let socket = runtime.block_on(async { TcpListener::from_std(socket).unwrap() });
    let (acceptor, serving): (_, Pin<Box<dyn Future<Output = ()> + Send>>) = match driver {
        Driver::TokioAccept => (None, Box::pin(accept(None, job, socket))),
        Driver::TokioAcceptor => {
            let acceptor = TlsAcceptor::new(&job.engine, "test").unwrap().close_idle(true);
            (Some(acceptor.clone()), Box::pin(accept(Some(acceptor), job, socket)))
        }
        _ => {
            let (planner, listener) = (job.clone(), TlsListener::new(&job.engine, "test", socket).unwrap());
            let listener = listener.on_hello(move |hello| decide(&planner, hello)).on_plain_http(answer);
            (Some(listener.acceptor().clone()), Box::pin(listen(listener, job)))
        }
    };
    let (sender, ended) = oneshot::channel();
    let running = Running { acceptor, runtime: runtime.handle().clone(), _ends_the_runtime: sender };
    runtime.spawn(serving);
    thread::spawn(move || runtime.block_on(ended));
    running
}

impl Control for Running {
    fn stats(&self) -> Option<ServerStats> {
        self.acceptor.as_ref().map(TlsAcceptor::stats)
    }

    fn shutdown(&self) {
        self.acceptor.as_ref().unwrap().shutdown();
    }

    fn stop(&self) {
        self.acceptor.as_ref().unwrap().stop();
    }

    fn join(&self) {
        self.runtime
            .block_on(async { timeout(PATIENCE, self.acceptor.as_ref().unwrap().drained()).await.unwrap() });
    }
}

async fn accept(acceptor: Option<TlsAcceptor>, job: Job, listener: TcpListener) {
    loop {
        let (socket, peer) = tokio::select! {
            accepted = listener.accept() => accepted.unwrap(),
            Some(()) = async { acceptor.as_ref()?.draining().await; Some(()) } => return,
        };
        let job = job.clone();
        if let Some(acceptor) = &acceptor {
            let pausing = acceptor.pause_tcp(socket);
            tokio::spawn(async {
                match pausing.await.map_err(|refusal| refusal.into_parts()) {
                    Ok(paused) => go_on(job, paused).await,
                    Err((failure, Some(socket))) => answer(failure, socket).await,
                    Err(_) => {}
                }
            });
        } else {
            let pausing = handclasp::tokio::pause(&job.engine.ports()[0], socket, peer);
            job.accepted.fetch_add(1, SeqCst);
            tokio::spawn(async {
                if let Ok(paused) = pausing.await {
                    go_on(job, paused).await;
                }
            });
        }
    }
}

async fn listen(mut listener: TlsListener, job: Job) {
    loop {
        // Cancelled again and again, which must lose nothing.
        match timeout(Duration::from_millis(1), listener.next()).await {
            Ok(Some(accepted)) => drop(tokio::spawn(serve(accepted, job.clone()))),
            Ok(None) => return,
            Err(_) => {}
        }
    }
}

async fn answer(failure: Failure, mut socket: TcpStream) {
    let _ = socket.write_all(&Job::answer(&failure)).await;
}

async fn go_on(job: Job, paused: Paused<TcpStream>) {
    if let Ok(accepted) = shake(&job, paused).await {
        serve(accepted, job).await;
    }
}

fn decide(job: &Job, hello: &mut Hello) -> impl Future<Output = Decision> + use<> {
    let plan = (job.plan)(hello);
    async move {
        match plan {
            Plan::ByListener => Decision::Accept,
            Plan::Refuse => Decision::Refuse,
            Plan::Passthrough => Decision::Passthrough,
            Plan::Later(find) => {
                let (sender, found) = oneshot::channel();
                thread::spawn(move || sender.send(find()));
                found.await.unwrap().map_or(Decision::Refuse, Decision::AcceptWith)
            }
        }
    }
}

async fn shake(job: &Job, mut paused: Paused<TcpStream>) -> Result<Accepted, Failure> {
    let deciding = decide(job, paused.hello_mut());
    let (mut paused, decision) = paused.wait(deciding).await?;
    match decision {
        Decision::Refuse => return Err(paused.refuse().await),
        Decision::AcceptWith(certificate) => paused.hello_mut().set_certificate(certificate),
        Decision::Accept if paused.hello().listener().mode() != ListenerMode::Passthrough => {}
        _ => return paused.passthrough().map(Accepted::Passthrough),
    }
    paused.accept().await.map(Accepted::Tls)
}

pub(super) async fn serve(accepted: Accepted, job: Job) {
    let mut read = 0;
    let result = match accepted {
        Accepted::Tls(stream) => app(greets(stream.session().arrival()), stream, &mut read).await,
        Accepted::Passthrough(stream) => app(greets(stream.arrival()), stream, &mut read).await,
        other => panic!("{other:?}"),
    };
    let _ = job.endings.send((read, result.map_err(|error| error.kind())));
}

/// [`super::app`], in its async form. It never flushes.
async fn app(
    greets: bool,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    read: &mut usize,
) -> std::io::Result<()> {
    if greets {
        stream.write_all(b"hello").await?;
        stream.shutdown().await?;
    }
    let mut buffer = vec![0; 10_000];
    while let count @ 1.. = stream.read(&mut buffer).await? {
        *read += count;
        if !greets {
            stream.write_all(&reply(&buffer[..count])).await?;
        }
    }
    if !greets {
        stream.write_all(b"bye").await?;
        stream.shutdown().await?;
    }
    Ok(())
}
