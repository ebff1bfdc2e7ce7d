//! Everything that differs by platform. Linux is tuned; the rest just works.

pub(crate) use imp::*;

/// How far a peer has taken what was written to a TCP socket. Where the system does not tell, it is the default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Delivery {
    /// Whether some of it is still unacknowledged.
    pub(crate) pending: bool,
    /// Whether some of it has not even been sent.
    pub(crate) queued: bool,
    /// When the peer last took some. A slow reader can take megabytes before the socket is writable again.
    pub(crate) progress: Option<std::time::Instant>,
}

/// How many descriptors the process may have open, if that is limited.
#[cfg(unix)]
#[expect(unsafe_code, reason = "std does not have this call")]
pub(crate) fn descriptor_limit() -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it only writes to `limit`.
    let is_known = unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } == 0;
    limit.rlim_cur.try_into().ok().filter(|_| is_known && limit.rlim_cur != libc::RLIM_INFINITY)
}

#[cfg(not(unix))]
pub(crate) fn descriptor_limit() -> Option<usize> {
    None
}

/// Whether the next read of a non-blocking socket would find it closed or failed.
pub(crate) fn peer_has_gone(socket: socket2::SockRef<'_>) -> bool {
    socket
        .peek(&mut [std::mem::MaybeUninit::uninit()])
        .map_or_else(|error| error.kind() != std::io::ErrorKind::WouldBlock, |count| count == 0)
}

/// Makes the close a reset, which no peer takes for the end of the data. It drops what the kernel has yet to send.
pub(crate) fn reset_on_close(socket: socket2::SockRef<'_>) {
    // It fails only for a socket that is already dead.
    let _ = socket.set_linger(Some(std::time::Duration::ZERO));
}

/// Whether closing a socket could cure `error`.
pub(crate) fn is_exhaustion(error: &std::io::Error) -> bool {
    #[cfg(unix)]
    return matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM));
    // WSAEMFILE and WSAENOBUFS.
    #[cfg(not(unix))]
    matches!(error.raw_os_error(), Some(10024 | 10055))
}

/// Whether an error of `accept` belongs to the one connection that it was about to give. Linux passes on that
/// connection's network errors (accept(2)).
pub(crate) fn is_lost_connection(error: &std::io::Error) -> bool {
    use std::io::ErrorKind::*;
    #[cfg(target_os = "linux")]
    if let Some(
        libc::EPROTO | libc::ENOPROTOOPT | libc::EHOSTDOWN | libc::ENONET | libc::EOPNOTSUPP | libc::EPERM,
    ) = error.raw_os_error()
    {
        return true;
    }
    matches!(
        error.kind(),
        ConnectionAborted
            | ConnectionReset
            | HostUnreachable
            | Interrupted
            | NetworkDown
            | NetworkUnreachable
            | TimedOut
    )
}

#[cfg(all(target_os = "linux", not(handclasp_portable)))]
mod imp {
    use std::io;
    use std::net::{SocketAddr, TcpListener};
    use std::os::fd::AsRawFd;
    use std::time::{Duration, Instant};

    use mio::event::Event;
    use mio::net::TcpStream;
    use mio::unix::SourceFd;
    use mio::{Interest, Registry, Token};
    use socket2::SockRef;

    /// Accepted sockets take `TCP_NODELAY` from their listener.
    pub(crate) const INHERITS_NODELAY: bool = true;

    /// What to watch a socket for in order to read it.
    pub(crate) const INPUT: Interest = Interest::READABLE.add(Interest::PRIORITY);

    /// Whether a read may stop short of what is queued, as it does at the mark of an urgent byte.
    pub(crate) fn may_stop_short(event: &Event) -> bool {
        event.is_priority()
    }

    /// One worker's watch on a listener that all share.
    ///
    /// It is level-triggered, so no accept is spent on learning that the queue is empty, and exclusive, so a
    /// connection wakes one worker.
    #[derive(Debug)]
    pub(crate) struct Watch;

    impl Watch {
        pub(crate) const REPEATS: bool = true;

        #[expect(unsafe_code, reason = "mio registers only edge-triggered, and never exclusively")]
        pub(crate) fn start(registry: &Registry, listener: &TcpListener, token: Token) -> io::Result<Self> {
            let events = (libc::EPOLLIN | libc::EPOLLEXCLUSIVE).cast_unsigned();
            let mut event = libc::epoll_event { events, u64: token.0 as u64 };
            // SAFETY: both descriptors are open while they are borrowed, and the kernel copies `event`.
            succeeded(unsafe {
                libc::epoll_ctl(registry.as_raw_fd(), libc::EPOLL_CTL_ADD, listener.as_raw_fd(), &mut event)
            })?;
            Ok(Self)
        }

        pub(crate) fn stop(self, registry: &Registry, listener: &TcpListener) -> io::Result<()> {
            registry.deregister(&mut SourceFd(&listener.as_raw_fd()))
        }

        pub(crate) fn accept(&self, listener: &TcpListener) -> io::Result<(TcpStream, Option<SocketAddr>)> {
            let (socket, peer) = SockRef::from(listener).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
            Ok((TcpStream::from_std(socket.into()), peer.as_socket()))
        }
    }

    /// Has the kernel hold a connection until its first bytes come, for one second at most: while it is held,
    /// no deadline or cap of ours sees it.
    pub(crate) fn defer_accept(listener: &TcpListener, defer: bool) -> io::Result<()> {
        set_tcp_option(listener.into(), libc::TCP_DEFER_ACCEPT, defer.into())
    }

    /// Lets [`receive`] tell when it has emptied a socket that this listener accepts from now on.
    #[cfg(feature = "tokio")]
    pub(crate) fn report_unread(listener: SockRef<'_>) -> io::Result<()> {
        set_tcp_option(listener, libc::TCP_INQ, 1)
    }

    /// Reads, and says whether the next read is sure to wait. A short read does not show that: one also stops at an
    /// urgent byte.
    #[cfg(feature = "tokio")]
    #[expect(unsafe_code, reason = "socket2 does not parse control messages")]
    pub(crate) fn receive(socket: SockRef<'_>, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        #[repr(C)]
        struct Control(libc::cmsghdr, libc::c_int);
        // SAFETY: both hold only integers and raw pointers.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { std::mem::zeroed() };
        let mut slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut slice, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut control).cast(), size_of::<Control>() as _);
        // SAFETY: the descriptor is open while `socket` is borrowed, and `message` points at live bytes of the sizes given.
        let count = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, 0) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        let Control(header, unread) = control;
        Ok((count, (header.cmsg_level, header.cmsg_type, unread) == (libc::IPPROTO_TCP, libc::TCP_CM_INQ, 0)))
    }

    #[expect(unsafe_code, reason = "socket2 does not have these options")]
    fn set_tcp_option(socket: SockRef<'_>, option: libc::c_int, value: libc::c_int) -> io::Result<()> {
        let (value, size) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
        // SAFETY: the descriptor is open while `socket` is borrowed, and `value` points at `size` live bytes.
        succeeded(unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, value, size) })
    }

    #[expect(unsafe_code, reason = "socket2 does not have this option")]
    pub(crate) fn delivery(socket: SockRef<'_>) -> super::Delivery {
        // SAFETY: it holds only integers. An older kernel leaves the later ones at zero.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let (value, mut size) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        // SAFETY: the descriptor is open while `socket` is borrowed, and `value` points at `size` live bytes.
        let failed = unsafe {
            libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut size)
        } != 0;
        const TCP_CLOSE: u8 = 7;
        // Both must be recent: data is sent again to a peer that has vanished, and one that reads nothing answers probes.
        let ago = Duration::from_millis(info.tcpi_last_data_sent.max(info.tcpi_last_ack_recv).into());
        super::Delivery {
            pending: info.tcpi_state != TCP_CLOSE && (info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0),
            queued: info.tcpi_notsent_bytes > 0,
            progress: Instant::now().checked_sub(ago).filter(|_| !failed),
        }
    }

    /// Sends bytes that a FIN follows at once, so that the two leave in one segment.
    pub(crate) fn send_last(socket: SockRef<'_>, bytes: &[u8]) -> io::Result<usize> {
        socket.send_with_flags(bytes, libc::MSG_MORE | libc::MSG_NOSIGNAL)
    }

    /// Acknowledges what has come without waiting for data to carry the ACK.
    pub(crate) fn acknowledge(socket: SockRef<'_>) -> io::Result<()> {
        socket.set_tcp_quickack(true)
    }

    fn succeeded(status: libc::c_int) -> io::Result<()> {
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

// `--cfg handclasp_portable` lets Linux test this.
#[cfg(any(not(target_os = "linux"), handclasp_portable))]
mod imp {
    use std::io::{self, Write};
    use std::net::{SocketAddr, TcpListener};

    use mio::net::TcpStream;
    use mio::{Interest, Registry, Token};

    pub(crate) const INHERITS_NODELAY: bool = false;

    pub(crate) const INPUT: Interest = Interest::READABLE;

    pub(crate) fn may_stop_short(_: &mio::event::Event) -> bool {
        true
    }

    /// One worker's own handle on a listener that all share.
    #[derive(Debug)]
    pub(crate) struct Watch(mio::net::TcpListener);

    impl Watch {
        pub(crate) const REPEATS: bool = false;

        pub(crate) fn start(registry: &Registry, listener: &TcpListener, token: Token) -> io::Result<Self> {
            let mut own = mio::net::TcpListener::from_std(listener.try_clone()?);
            registry.register(&mut own, token, Interest::READABLE)?;
            Ok(Self(own))
        }

        pub(crate) fn stop(mut self, registry: &Registry, _: &TcpListener) -> io::Result<()> {
            registry.deregister(&mut self.0)
        }

        pub(crate) fn accept(&self, _: &TcpListener) -> io::Result<(TcpStream, Option<SocketAddr>)> {
            self.0.accept().map(|(socket, peer)| (socket, Some(peer)))
        }
    }

    pub(crate) fn defer_accept(_: &TcpListener, _: bool) -> io::Result<()> {
        Ok(())
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn report_unread(_: socket2::SockRef<'_>) -> io::Result<()> {
        Ok(())
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn receive(socket: socket2::SockRef<'_>, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        Ok((io::Read::read(&mut &*socket, buffer)?, false))
    }

    pub(crate) fn delivery(_: socket2::SockRef<'_>) -> super::Delivery {
        super::Delivery::default()
    }

    pub(crate) fn send_last(socket: socket2::SockRef<'_>, bytes: &[u8]) -> io::Result<usize> {
        (&*socket).write(bytes)
    }

    pub(crate) fn acknowledge(_: socket2::SockRef<'_>) -> io::Result<()> {
        Ok(())
    }
}
