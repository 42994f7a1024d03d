//! `LOCK --and LOCK…`

use std::collections::HashSet;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, Error};

/// With the longest names, more would not fit into one environment variable.
const MOST_LOCKS: usize = 100;

/// The locks of a run, each once.
pub(crate) struct Names {
    pub(crate) lock: String,
    pub(crate) others: Vec<String>,
}

impl clap::Args for Names {
    fn augment_args(command: Command) -> Command {
        let lock = Arg::new("lock")
            .value_name("LOCK")
            .required_unless_present("and")
            .help("The name of the lock: 1 to 512 bytes, compared exactly");
        let and = Arg::new("and")
            .long("and")
            .value_name("LOCK")
            .num_args(1..)
            .action(ArgAction::Append)
            .help("Hold these locks too, all or none, in an order that cannot deadlock");
        command.arg(lock).arg(and)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Names {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let lists = matches.get_occurrences::<String>("and").into_iter();
        let mut lists = Vec::from_iter(lists.flatten().map(Vec::from_iter));
        // In `run --and b a`, the flag has taken LOCK as well.
        let taken = || lists.iter_mut().rfind(|list| list.len() > 1)?.pop();
        let Some(lock) = matches.get_one::<String>("lock").or_else(taken) else {
            let message = "LOCK is missing\nwrite: fencepost run LOCK --and LOCK… -- COMMAND…";
            return Err(Error::raw(ErrorKind::MissingRequiredArgument, message));
        };
        let mut seen = HashSet::from([lock]);
        let others = lists.into_iter().flatten();
        let others = Vec::from_iter(others.filter(|name| seen.insert(*name)).cloned());
        if seen.len() > MOST_LOCKS {
            let message = format!("a run holds at most {MOST_LOCKS} locks, not {}", seen.len());
            return Err(Error::raw(ErrorKind::TooManyValues, message));
        }
        let lock = lock.clone();
        Ok(Self { lock, others })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|names| *self = names)
    }
}
