//! Choosing namespaces and objects by their labels.

use crate::sources::tree::Field;

/// The namespaces from which something may attach.
#[derive(Clone)]
pub(super) enum Namespaces<'a> {
    None,
    Same,
    All,
    Selected(Selector<'a>),
}

impl<'a> Namespaces<'a> {
    pub(super) fn read(field: Option<Field<'a>>, default: Self) -> Self {
        let Some((field, from)) = field.and_then(|field| Some((field, field.at("from")?))) else {
            return default;
        };
        let selected =
            || field.require("selector").map_or(Self::None, |field| Self::Selected(Selector::read(field)));
        let choices: [(_, &dyn Fn() -> Self); 4] = [
            ("None", &|| Self::None),
            ("Same", &|| Self::Same),
            ("All", &|| Self::All),
            ("Selector", &selected),
        ];
        from.choice(&choices).map_or(Self::None, |make| make())
    }
}

/// A label selector. An empty one matches everything, so a misspelt one is a fault and not an empty one.
#[derive(Clone, Default)]
pub(super) struct Selector<'a>(Vec<Requirement<'a>>);

#[derive(Clone)]
struct Requirement<'a> {
    key: &'a str,
    /// Without any, the label only has to exist.
    values: Option<Vec<&'a str>>,
    wanted: bool,
}

impl<'a> Selector<'a> {
    pub(super) fn read(field: Field<'a>) -> Self {
        let labels = field.only(&["matchLabels", "matchExpressions"]).at("matchLabels");
        let label = |label: Field<'a>| Requirement {
            key: label.key(),
            values: Some(label.text().into_iter().collect()),
            wanted: true,
        };
        let expression = |field: Field<'a>| {
            let operators = [
                ("In", (true, true)),
                ("NotIn", (true, false)),
                ("Exists", (false, true)),
                ("DoesNotExist", (false, false)),
            ];
            let (listed, wanted) = field.expect_map().require("operator")?.choice(&operators)?;
            let values = listed.then(|| field.require("values").into_iter().flat_map(Field::items));
            let values = values.map(|values| values.filter_map(Field::text).collect());
            Some(Requirement { key: field.require("key")?.text()?, values, wanted })
        };
        let labels = labels.into_iter().flat_map(Field::entries).map(label);
        Self(labels.chain(field.each("matchExpressions").filter_map(expression)).collect())
    }

    pub(super) fn matches<'v>(&self, label: impl Fn(&str) -> Option<&'v str>) -> bool {
        self.0.iter().all(|Requirement { key, values, wanted }| {
            *wanted == label(key).is_some_and(|value| values.as_ref().is_none_or(|all| all.contains(&value)))
        })
    }
}
