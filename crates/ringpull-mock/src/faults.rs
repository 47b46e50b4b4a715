//! Breaking things on purpose, to see how a service copes.

use std::{io, net::SocketAddr};

use crate::{
    Action, Frame, Mock,
    model::{Model, ServerId},
};

/// Faults of servers and requests.
impl Mock {
    /// Reads or changes the model, which gets the time too. `act` must not call the mock.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn with_model<T>(&self, act: impl FnOnce(&mut Model, u64) -> T) -> T {
        self.change(act)
    }

    /// The first name server.
    pub fn name_server_id(&self) -> ServerId {
        self.name_server
    }

    /// The master of the broker called `name`. Panics if there is none.
    pub fn broker(&self, name: &str) -> ServerId {
        let master = self.read(|model| model.master(name));
        master.unwrap_or_else(|| panic!("no broker is named {name}"))
    }

    /// Where `server` listens, or last did.
    pub fn address(&self, server: ServerId) -> SocketAddr {
        self.read(|model| model.address(server))
    }

    /// How many requests with `code` have arrived, intercepted or not.
    pub fn request_count(&self, code: i32) -> u64 {
        self.read(|model| model.request_count(code))
    }

    /// Starts another name server.
    pub fn add_name_server(&self) -> io::Result<ServerId> {
        self.with_server(|server, _| server.listen(self.free_port, Model::add_name_server))
    }

    /// Starts a master (`replica_id` 0) with no topics, or a slave of the broker called `name`.
    pub fn add_broker(&self, name: &str, replica_id: u64) -> io::Result<ServerId> {
        let add = |model: &mut Model, at| model.add_broker(name, replica_id, at);
        self.with_server(|server, _| server.listen(self.free_port, add))
    }

    /// Closes the port and the connections of a server. A broker leaves the routes, and forgets its
    /// members and locks. It keeps messages and offsets, and a test can still publish to it.
    ///
    /// The port stays reserved, so another test's server is not given it meanwhile.
    pub fn stop(&self, id: ServerId) {
        self.with_server(|server, now_ms| {
            server.ports.close(id);
            server.model.stop(id, now_ms);
        });
    }

    /// As [`stop`](Self::stop), but the commits of up to 5 s are lost.
    pub fn crash(&self, id: ServerId) {
        self.change(|model, now_ms| model.crash(id, now_ms));
        self.stop(id);
    }

    /// Stops a server if it runs, and starts it on the same port.
    pub fn restart(&self, id: ServerId) -> io::Result<()> {
        self.restart_at(id, self.address(id))
    }

    /// Stops a server if it runs, and starts it on a free port.
    pub fn restart_on_new_port(&self, id: ServerId) -> io::Result<()> {
        self.restart_at(id, self.free_port)
    }

    fn restart_at(&self, id: ServerId, address: SocketAddr) -> io::Result<()> {
        self.stop(id);
        let start = |model: &mut Model, at| {
            model.start(id, at);
            id
        };
        self.with_server(|server, _| {
            if address == server.model.address(id) {
                server.ports.release(id);
            }
            server.listen(address, start).map(drop)
        })
    }

    /// Closes every connection to a server, which keeps running.
    pub fn cut_connections(&self, server: ServerId) {
        self.change(|model, now_ms| {
            for connection in model.connections(server) {
                model.cut(connection, now_ms);
            }
        });
    }

    /// Fills the brokers' disks, or empties them. They refuse sends and retry copies meanwhile, but a
    /// test can still publish.
    pub fn set_disk_full(&self, is_full: bool) {
        self.change(|model, _| model.settings.refuse_stores = is_full);
    }

    /// Lets `decide` see every request, in place of any earlier closure. It must not call the mock.
    ///
    /// ```
    /// use ringpull_mock::{Action, Frame, Mock, code};
    ///
    /// let mock = Mock::start()?;
    /// mock.intercept(|_, request| match (request.code, request.field("topic")) {
    ///     (code::COMMIT, Some("orders")) => Action::Reply(Frame::new(code::BUSY)),
    ///     _ => Action::Pass,
    /// });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn intercept(&self, decide: impl FnMut(ServerId, &Frame) -> Action + Send + 'static) {
        self.with_server(|server, _| server.script.always = Some(Box::new(decide)));
    }

    /// Applies `action` to the next request with `code` that no earlier call has claimed.
    pub fn intercept_once(&self, code: i32, action: Action) {
        self.with_server(|server, _| server.script.once.push((code, action)));
    }

    /// Lets every request pass again.
    pub fn stop_intercepting(&self) {
        self.with_server(|server, _| {
            server.script.always = None;
            server.script.once.clear();
        });
    }

    /// Sends `request` to a member on its heartbeat connection, and waits for the reply.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn ask_member(
        &self,
        group: &str,
        client_id: &str,
        mut request: Frame,
        timeout: std::time::Duration,
    ) -> io::Result<Frame> {
        let (asker, reply) = std::sync::mpsc::channel();
        let asked = self.with_server(|server, now_ms| {
            let model = &mut server.model;
            let (connection, _) = (model.servers())
                .flat_map(|at| model.members(at, group))
                .find(|(_, id)| id == client_id)?;
            server.script.questions_asked += 1;
            request.opaque = server.script.questions_asked;
            server.script.questions.insert(request.opaque, asker);
            model.send(connection, request, now_ms);
            Some(())
        });
        let failure = |kind, what| io::Error::new(kind, format!("{client_id} of {group} {what}"));
        asked.ok_or_else(|| failure(io::ErrorKind::NotFound, "is not connected"))?;
        let reply = reply.recv_timeout(timeout);
        reply.map_err(|_| failure(io::ErrorKind::TimedOut, "did not answer"))
    }
}
