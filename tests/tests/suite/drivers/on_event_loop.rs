use std::io;
use std::net::TcpListener;
use std::thread;

use handclasp::Decision;
use handclasp::server::{Closed, Conn, Handler, Paused, Server};

use super::app::{App, HalfClose};
use super::{Job, Plan};

pub(super) fn start(job: Job, socket: TcpListener) -> Server {
    Server::builder(&job.engine).workers(1).socket("test", socket).start(move |_| job.clone()).unwrap()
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
        self.close_write()
    }
}
