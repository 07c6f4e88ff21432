//! Knows launchers by their names, and refuses those whose ranks would not be our processes.

use anyhow::{Result, bail};

use super::words::program_name;
use super::words::{self, Value};

const MPI_HOST_OPTIONS: [&str; 6] = ["--host", "--hosts", "-host", "-hosts", "-hostlist", "-H"];
const MPI_FILE_OPTIONS: [&str; 10] = [
    "--app",
    "-configfile",
    "--default-hostfile",
    "--rankfile",
    "-rf",
    "--hostfile",
    "-hostfile",
    "--machinefile",
    "-machinefile",
    "-f",
];

pub(crate) fn is_launcher(word: &str) -> bool {
    is_torchrun(word) || is_mpi(word)
}

fn is_torchrun(word: &str) -> bool {
    matches!(program_name(word), "torchrun" | "torch.distributed.run")
}

/// Also as in `mpiexec.mpich`.
fn is_mpi(word: &str) -> bool {
    let name = program_name(word).split('.').next();
    matches!(name, Some("mpiexec" | "mpirun" | "orterun" | "prterun"))
}

/// `words` are those before the framework's program.
pub(crate) fn check(words: &[String]) -> Result<()> {
    for (position, word) in words.iter().enumerate() {
        let options = &words[position + 1..];
        let name = program_name(word);
        if let Some(option) = option_for_other_machines(word, options) {
            bail!(
                "`{name}{option}` starts ranks on other machines, where they cannot be watched or ended; \
                 use torchrun or mpiexec on one machine"
            );
        }
    }
    check_one_program(words)
}

/// `command` is all of it, with the framework's program and its arguments.
pub(crate) fn check_one_program(command: &[String]) -> Result<()> {
    let mut from_launcher = command.iter().skip_while(|word| !is_mpi(word));
    if let Some(launcher) = from_launcher.next()
        && from_launcher.any(|word| word == ":")
    {
        let name = program_name(launcher);
        bail!("`{name}` with `:` starts several programs, and all ranks must run the same tests");
    }
    Ok(())
}

/// Empty if the launcher does so with no option.
fn option_for_other_machines(launcher: &str, options: &[String]) -> Option<String> {
    let first_with = |names: &[&str], is_elsewhere: fn(&str) -> bool| {
        names.iter().find_map(|name| {
            let values = words::values(options, &[name], Value::Required);
            let value = values.into_iter().find(|value| is_elsewhere(value))?;
            Some(format!(" {name} {value}"))
        })
    };
    match program_name(launcher) {
        "srun" => {
            let tasks = words::values(options, &["-n", "--ntasks"], Value::Number);
            (tasks != ["1"]).then(String::new)
        }
        "deepspeed" => first_with(&["--hostfile", "-H"], |_| true)
            .or(first_with(&["--num_nodes"], |count| count != "1")),
        "accelerate" => first_with(&["--num_machines", "--num-machines"], |count| count != "1"),
        _ if is_torchrun(launcher) => first_with(&["--nnodes", "--nnode"], |count| {
            !matches!(count, "1" | "1:1")
        }),
        _ if is_mpi(launcher) => first_with(&MPI_HOST_OPTIONS, names_another_host)
            .or(first_with(&MPI_FILE_OPTIONS, |_| true)),
        _ => None,
    }
}

/// For a list such as `localhost:2,node2:2`.
fn names_another_host(hosts: &str) -> bool {
    let own = shardwatch_watchdog::host_name();
    hosts
        .split(',')
        .filter_map(|host| host.split(':').next())
        .any(|name| !["localhost", "127.0.0.1", &own].contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_launcher_that_stays_on_this_machine_is_accepted() {
        for (line, refusal) in [
            ("torchrun --nnodes=1 --nproc-per-node 2 -m", None),
            ("mpiexec -n 2 --host localhost:2", None),
            ("srun -n1", None),
            ("timeout -f 5", None),
            (
                "uv run torchrun --nnodes 1:4 -m",
                Some("`torchrun --nnodes 1:4`"),
            ),
            (
                "python -m torch.distributed.run --nnodes=2",
                Some("--nnodes 2"),
            ),
            (
                "/usr/bin/mpirun.mpich -hosts localhost,other",
                Some("-hosts localhost,other"),
            ),
            (
                "mpiexec --hostfile hosts",
                Some("`mpiexec --hostfile hosts`"),
            ),
            ("mpiexec -n 1 server : -n 1", Some("several programs")),
            ("srun -n 8", Some("`srun`")),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let error = check(&words).err().map(|error| error.to_string());
            match (refusal, error) {
                (None, None) => {}
                (Some(wanted), Some(error)) if error.contains(wanted) => {}
                (_, error) => panic!("{line}: {error:?}"),
            }
        }
    }
}
