use std::io;
use std::net::TcpListener;
use std::thread;

use handclasp::server::{Closed, Conn, Handler, Paused, Server, ServerStats};
use handclasp::{Decision, Failure};

use super::app::{App, HalfClose};
use super::{Control, Job, Plan};

pub(super) fn start(job: Job, socket: TcpListener) -> Server {
    Server::builder(&job.engine).workers(1).socket("test", socket).start(move |_| job.clone()).unwrap()
}

impl Control for Server {
    fn stats(&self) -> Option<ServerStats> {
        Some(self.stats())
    }

    fn shutdown(&self) {
        self.shutdown();
    }

    fn stop(&self) {
        self.stop();
    }

    fn join(&self) {
        self.join().unwrap();
    }
}

impl Handler for Job {
    type State = App;

    fn hello(&mut self, mut paused: Paused<'_>) {
        match (self.plan)(paused.hello_mut()) {
            Plan::ByListener => paused.decide(Decision::Accept),
            Plan::Refuse => paused.decide(Decision::Refuse),
            Plan::Passthrough => paused.decide(Decision::Passthrough),
            Plan::Later(find) => {
                let deferred = paused.defer();
                thread::spawn(move || find().map(|found| deferred.decide(Decision::AcceptWith(found))));
            }
        }
    }

    fn plain_http(&mut self, failure: &Failure) -> Vec<u8> {
        Job::answer(failure)
    }

    fn open(&mut self, conn: &mut Conn<'_>) -> io::Result<App> {
        Ok(App::new(conn.arrival()))
    }

    fn ready(&mut self, app: &mut App, conn: &mut Conn<'_>) -> io::Result<()> {
        app.run(conn)?;
        conn.close();
        Ok(())
    }

    fn closed(&mut self, app: App, reason: &Closed) {
        // As the streams report them.
        let result = match reason {
            Closed::Finished => Ok(()),
            Closed::Failed(error) => Err(error.kind()),
            Closed::Idle => Err(io::ErrorKind::TimedOut),
            Closed::Lapsed(_) => Err(io::ErrorKind::PermissionDenied),
            Closed::Shutdown => Err(io::ErrorKind::ConnectionAborted),
            other => panic!("{other:?}"),
        };
        let _ = self.endings.send((app.read, result));
    }
}

impl HalfClose for Conn<'_> {
    fn half_close(&mut self) -> io::Result<()> {
        self.close_write()
    }
}
