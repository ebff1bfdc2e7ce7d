use std::io;
use std::net::TcpListener;
use std::thread;

use handclasp::server::{Closed, Conn, Handler, Pause, Server};

use super::app::{App, HalfClose};
use super::{Job, Plan};

pub(super) fn start(job: Job, socket: TcpListener) -> Server {
    Server::builder(&job.engine).workers(1).listener("test", socket).start(move |_| job.clone()).unwrap()
}

impl Handler for Job {
    type State = App;

    fn hello(&mut self, mut pause: Pause<'_>) {
        match (self.plan)(&mut pause) {
            Plan::ByListener => {}
            Plan::Refuse => pause.refuse(),
            Plan::Passthrough => pause.passthrough(),
            Plan::Later(find) => {
                let deferred = pause.defer();
                thread::spawn(move || find().map(|certificate| deferred.accept_with(certificate)));
            }
        }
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
        let _ = match reason {
            Closed::Finished => self.endings.send((app.read, Ok(()))),
            Closed::Failed(error) => self.endings.send((app.read, Err(error.kind()))),
            _ => Ok(()),
        };
    }
}

impl HalfClose for Conn<'_> {
    fn half_close(&mut self) -> io::Result<()> {
        self.shutdown()
    }
}
