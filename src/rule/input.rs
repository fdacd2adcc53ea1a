/// Something that a rule reads by name, and that the application must supply.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Input {
    Key(String),
    Number(String),
}

impl Input {
    /// What to do about a rule that reads this, if nothing supplies it. It reads on from the rule.
    pub(crate) fn missing_from(&self, place: &str) -> String {
        let (word, name) = match self {
            Self::Key(name) => ("key", name),
            Self::Number(name) => ("number", name),
        };
        let hint = match place {
            "builder" => " (`Sentinel::builder` takes just the name)",
            _ => "",
        };
        format!(
            "names the {word} {name:?}, which is not registered; add `.{word}({name:?}, ..)` to the {place}{hint}"
        )
    }
}
