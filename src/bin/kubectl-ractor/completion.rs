//! Shell completion for `kubectl ractor`. kubectl runs `kubectl_complete-ractor` with the words typed so far.

use std::io;

use clap::Command;

use crate::output::print_line;

/// Tells kubectl not to offer file names.
const NO_FILES: &str = ":4";

/// Prints the possible completions of the last word in `words`.
pub fn complete(mut root: Command, words: &[String]) -> io::Result<()> {
    root.build();
    let (last, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let command = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let names = |flag: &clap::Arg| {
        [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
    };
    let awaited = command.get_arguments().find(|flag| {
        flag.get_action().takes_values()
            && names(flag).iter().flatten().any(|name| Some(name) == before.last())
    });
    let choices: Vec<String> = match awaited {
        Some(flag) if flag.get_id() == "kubeconfig" => return print_line(":0"),
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if last.starts_with('-') => command.get_arguments().flat_map(names).flatten().collect(),
        None => command.get_subcommands().map(|it| it.get_name().into()).collect(),
    };
    choices.iter().filter(|choice| choice.starts_with(last)).try_for_each(|choice| print_line(choice))?;
    print_line(NO_FILES)
}
