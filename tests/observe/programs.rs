//! Other programs, which listen on a port of their own choice and end with the test.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command};
use std::thread;

pub(crate) struct Program {
    child: Child,
    /// What the program announced, up to the next space.
    pub(crate) announced: String,
}

impl Program {
    /// Starts a program, and waits until it prints `marker`.
    pub(crate) fn start(mut command: Command, marker: &str) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn();
        let name = command.get_program().to_owned();
        // Lets go of our end of the pipe, so that it closes if the program does.
        drop(command);
        let child = child.unwrap_or_else(|error| panic!("cannot start {name:?}: {error}"));
        let mut program = Self { child, announced: String::new() };

        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        let mut output = String::new();
        let found = lines.find_map(|line| {
            output += &format!("{line}\n");
            Some(line.split_once(marker)?.1.split(' ').next()?.to_owned())
        });
        program.announced = found.unwrap_or_else(|| panic!("{name:?} ended early:\n{output}"));
        thread::spawn(move || lines.count());
        program
    }

    /// Sends SIGTERM, and says whether the program then ended well.
    pub(crate) fn terminate(mut self) -> bool {
        Command::new("kill").arg(self.child.id().to_string()).status().unwrap();
        self.child.wait().unwrap().success()
    }

    /// Starts one of the crate's examples, which announces its address.
    pub(crate) fn example(name: &str, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let build = Command::new(env!("CARGO"))
            .args(["build", "--all-features", "--message-format=json", "--example", name])
            .output()
            .unwrap();
        assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
        let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter();
        let path = messages
            .map(Result::<serde_json::Value, _>::unwrap)
            .find_map(|message| message["executable"].as_str().map(str::to_owned));
        let mut command = Command::new(path.unwrap());
        set_up(&mut command);
        Self::start(command, "listening on http://")
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
