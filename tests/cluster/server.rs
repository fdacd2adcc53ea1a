//! A Redis server of the test's own, on a free loopback port.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use redis::FromRedisValue;
use tempfile::TempDir;

pub(crate) struct Server {
    pub(crate) port: u16,
    arguments: Vec<String>,
    folder: TempDir,
    process: Option<Child>,
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub(crate) fn signal(process: &Child, name: &str) {
    assert!(
        Command::new("kill").args([name, &process.id().to_string()]).status().unwrap().success()
    );
}

impl Server {
    pub(crate) fn stopped(arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(|it| it.to_string()).collect();
        Self { port: free_port(), arguments, folder: TempDir::new().unwrap(), process: None }
    }

    pub(crate) fn with(arguments: &[&str]) -> Self {
        let mut server = Self::stopped(arguments);
        server.start();
        server
    }

    /// A sentinel that watches `primary` under the name `main`, and is quick to replace it.
    pub(crate) fn sentinel(primary: &Self, quorum: u32) -> Self {
        let mut server = Self::stopped(&["--sentinel"]);
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} {quorum}\nsentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n",
            primary.port
        );
        std::fs::write(server.folder.path().join("redis.conf"), settings).unwrap();
        server.start();
        server
    }

    pub(crate) fn new() -> Self {
        Self::with(&[])
    }

    pub(crate) fn start(&mut self) {
        let program = env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let settings = Some(self.folder.path().join("redis.conf")).filter(|it| it.exists());
        let process = Command::new(&program)
            .args(settings)
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""])
            .args(&self.arguments)
            .current_dir(&self.folder)
            .stdout(Stdio::null())
            .spawn();
        self.process = Some(process.unwrap_or_else(|error| panic!("can't run {program}: {error}")));
        let listens = (0..1_000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        assert!(listens, "{program} did not start");
    }

    pub(crate) fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Freezes the server for a time.
    pub(crate) async fn pause(&self, millis: u64) {
        self.signal("-STOP");
        tokio::time::sleep(Duration::from_millis(millis)).await;
        self.signal("-CONT");
    }

    pub(crate) fn signal(&self, name: &str) {
        signal(self.process.as_ref().unwrap(), name);
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.run::<String>("INFO persistence").contains("\nloading:0")
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn connection(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    pub(crate) fn run<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<&str> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connection()).unwrap()
    }

    /// Every command so far, with those that scripts ran.
    pub(crate) fn commands(&self) -> u64 {
        self.run::<redis::InfoDict>("INFO stats").get("total_commands_processed").unwrap()
    }

    pub(crate) fn allowances(&self) -> Vec<String> {
        self.run("KEYS test:v1:{*")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
