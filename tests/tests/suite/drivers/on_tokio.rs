use std::thread;

use handclasp::Decision;
use handclasp::config::ListenerMode;
use handclasp::tokio::{Accepted, TlsListener};
use handclasp::{Failure, Hello};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use super::app::greets;
use super::{Job, Plan};

pub(super) fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

pub(super) fn start_bare(job: Job, socket: std::net::TcpListener) -> Runtime {
    let runtime = runtime();
    runtime.spawn(async move {
        let listener = TcpListener::from_std(socket).unwrap();
        loop {
            let (job, (socket, _)) = (job.clone(), listener.accept().await.unwrap());
            tokio::spawn(async move {
                if let Ok(accepted) = shake(&job, socket).await {
                    serve(accepted, job).await;
                }
            });
        }
    });
    runtime
}

pub(super) fn start_listener(job: Job, socket: std::net::TcpListener) -> Runtime {
    let runtime = runtime();
    runtime.spawn(async move {
        let (planner, socket) = (job.clone(), TcpListener::from_std(socket).unwrap());
        let mut listener = TlsListener::new(&job.engine, "test", socket)
            .unwrap()
            .on_hello(move |hello| decide(&planner, hello));
        loop {
            // Cancelled again and again, which must lose nothing.
            let brief = std::time::Duration::from_millis(1);
            if let Ok(accepted) = tokio::time::timeout(brief, listener.accept()).await {
                tokio::spawn(serve(accepted, job.clone()));
            }
        }
    });
    runtime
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

async fn shake(job: &Job, socket: TcpStream) -> Result<Accepted, Failure> {
    let peer = socket.peer_addr().ok();
    let mut paused = handclasp::tokio::pause(&job.engine.ports()[0], socket, peer).await?;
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
            stream.write_all(&buffer[..count]).await?;
        }
    }
    if !greets {
        stream.write_all(b"bye").await?;
        stream.shutdown().await?;
    }
    Ok(())
}
