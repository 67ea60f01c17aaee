//! Output, and connections through egress.

use crate::{Bench, medians, row, timed};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

const GIB: u64 = 1 << 30;

impl Bench {
    pub fn streams(&self) {
        let through = |prefix: &str| {
            self.run("small", &format!("sh -c '{prefix} dd if=/dev/zero bs=64k count=16k status=none | cat'"))
        };
        let [bare, realm] = medians(5, [&mut || through(""), &mut || through("../realm exec --")]);
        row("1 GiB of output", realm, "bare pipe", bare, 1.0 / 0.9);

        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let port = listener.local_addr().expect("a port").port();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (mut size, block) = ([0; 8], [0; 128 << 10]);
                stream.read_exact(&mut size).expect("a size");
                let size = u64::from_le_bytes(size) as usize;
                (0..size)
                    .step_by(block.len())
                    .for_each(|sent| stream.write_all(&block[..block.len().min(size - sent)]).expect("a reader"));
            }
        });
        self.tree("net", 1);
        std::fs::copy(std::env::current_exe().expect("this program"), self.root.join("net/client")).expect("a copy");
        self.run("net", &format!("realm allow localhost:{port}"));
        let fetch = |prefix, bytes, times| {
            self.output("net", &format!("{prefix} ./client --client {port} {bytes} {times}"))
                .trim()
                .parse()
                .expect("a time")
        };
        let [direct, realm] = medians(5, [&mut || fetch("", GIB, 1), &mut || fetch("realm exec --", GIB, 1)]);
        row("1 GiB through egress", realm, "direct loopback", direct, 2.0);
        let [direct, realm] = medians(3, [&mut || fetch("", 1, 300), &mut || fetch("realm exec --", 1, 300)]);
        row("a new connection and one byte", realm, "direct, plus 1 ms", direct + 0.001, 1.0);
    }
}

/// Fetches `bytes` from the benchmark's server, `times` over, and prints the median time.
pub fn client(port: u16, bytes: u64, times: usize) {
    let mut buffer = vec![0; 128 << 10];
    let mut fetch = || {
        timed(|| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).expect("a connection");
            stream.write_all(&bytes.to_le_bytes()).expect("a server");
            assert_eq!(
                std::iter::from_fn(|| stream.read(&mut buffer).ok().filter(|&size| size > 0)).sum::<usize>() as u64,
                bytes
            );
        })
    };
    println!("{}", medians(times, [&mut fetch])[0]);
}
