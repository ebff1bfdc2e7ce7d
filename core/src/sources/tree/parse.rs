//! YAML, and so JSON, as a small tree that remembers its lines.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::room::{self, MAX_NODES, too_complex};
use super::text::Text;
use super::{Faults, controls};
use crate::base::diagnostic::{Diagnostic, Diagnostics, Origin};
use crate::pki::key_files;

/// A value and the line on which it starts. Clones share their content.
///
/// It has no `Debug`, because a manifest holds private keys.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) line: usize,
    pub(crate) value: Value,
}

/// Nodes are equal when they say the same, wherever they stand.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            (Value::Null, Value::Null) => true,
            (Value::Text(own), Value::Text(other)) => own == other,
            (Value::List(own), Value::List(other)) => own == other,
            (Value::Map(own), Value::Map(other)) => {
                let other: HashMap<_, _> = other.iter().map(|entry| (&entry.key, &entry.node)).collect();
                own.len() == other.len()
                    && own.iter().all(|entry| other.get(&entry.key) == Some(&&entry.node))
            }
            _ => false,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Value {
    Null,
    /// Any other scalar, as written: its key decides what it means, so `1.20` and `no` stay themselves.
    Text(Text),
    /// Not a slice, which would take a copy of a list that may have millions.
    List(Arc<Vec<Node>>),
    Map(Arc<[Entry]>),
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) key: Text,
    /// Carries the line of the key, which is where a reader looks for a block.
    pub(crate) node: Node,
}

/// The documents of a file that are not empty. Faults that leave the tree readable go to `faults`.
pub(crate) fn documents(bytes: &[u8], file: &Origin, faults: &Faults) -> Result<Vec<Node>, Diagnostics> {
    let read = || {
        key_files::check_size(bytes.len() as u64, key_files::CONFIG_LIMIT).map_err(|fault| fault.at(file))?;
        let (text, is_damaged) = key_files::lossy_text(bytes, file)?;
        let hidden = controls::hide(&text);
        let (has_controls, text) = (hidden.is_some(), Text::from(hidden.unwrap_or(text)));
        room::check(&text).map_err(|fault| fault.at(file))?;
        let options = granit_parser::options! { emit_comments: false, simple_key_max_lookahead: LONGEST_KEY };
        let parser = Parser::new_from_str_with_options(&text, options);
        TreeBuilder {
            parser,
            text: &text,
            is_damaged,
            has_controls,
            file,
            faults,
            anchors: HashMap::new(),
            nodes: 0,
            size: 0,
            aliased: 0,
        }
        .documents()
    };
    read().map_err(|fatal| {
        let mut all = faults.take();
        all.push(fatal);
        all
    })
}

struct TreeBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a Text,
    /// Whether U+FFFD stands for bytes that could not be decoded.
    is_damaged: bool,
    has_controls: bool,
    file: &'a Origin,
    faults: &'a Faults,
    anchors: HashMap<usize, Anchored>,
    nodes: usize,
    /// Roughly the bytes of the tree so far, were every alias written out.
    size: usize,
    /// The part of `size` that aliases stand for.
    aliased: usize,
}

#[derive(Clone)]
struct Anchored {
    node: Node,
    size: usize,
    height: usize,
}

impl<'a> TreeBuilder<'a> {
    fn documents(mut self) -> Result<Vec<Node>, Diagnostic> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(documents),
                (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
                (event, line) => {
                    let (node, _) = self.node(event, line, 0)?;
                    documents.extend((!matches!(node.value, Value::Null)).then_some(node));
                }
            }
        }
    }

    /// The node that `event` starts, and its height.
    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<(Node, usize), Diagnostic> {
        let size_before = self.size;
        self.nodes += 1;
        self.size += NODE_SIZE;
        if self.nodes > MAX_NODES {
            return Err(self.at(line, too_complex(format!("it has more than {MAX_NODES} values"))));
        }
        self.within_depth(depth, line)?;
        let ((value, height), anchor, tag) = match event {
            Event::Alias(anchor) => return self.alias(anchor, line, depth),
            Event::Scalar(text, ..) if self.is_damaged && text.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(self.at(line, key_files::undecodable()));
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.size += text.len();
                let plain =
                    style == ScalarStyle::Plain && tag.as_ref().is_none_or(|tag| tag.suffix() == "null");
                let value = match &*text {
                    "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null,
                    _ if self.has_controls => Value::Text(controls::reveal(&self.text.part(text)).into()),
                    _ => Value::Text(self.text.part(text)),
                };
                ((value, 0), anchor, tag)
            }
            Event::SequenceStart(_, anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(_, anchor, tag) => (self.map(depth + 1)?, anchor, tag),
            _ => return Err(self.at(line, syntax("a value is missing here", GENERAL_REMEDY))),
        };
        self.refuse_custom(tag.as_deref(), line);
        let node = Node { line, value };
        if anchor != 0 {
            self.anchors
                .insert(anchor, Anchored { node: node.clone(), size: self.size - size_before, height });
        }
        Ok((node, height))
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<(Node, usize), Diagnostic> {
        let Some(Anchored { node, size, height }) = self.anchors.get(&anchor).cloned() else {
            return Err(self.at(line, syntax("an alias stands inside its own anchor", "move it outside")));
        };
        self.size += size;
        self.aliased += size;
        if self.aliased > MAX_ALIASED {
            let fault = format!("its aliases expand to more than {} MiB", MAX_ALIASED >> 20);
            return Err(self.at(line, too_complex(fault)));
        }
        self.within_depth(depth + height, line)?;
        Ok((Node { line, ..node }, height))
    }

    fn list(&mut self, depth: usize) -> Result<(Value, usize), Diagnostic> {
        let (mut items, mut height) = (Vec::new(), 0);
        loop {
            let (item, below) = match self.next()? {
                (Event::SequenceEnd, _) => break,
                (event, line) => self.node(event, line, depth)?,
            };
            height = height.max(below);
            items.push(item);
        }
        items.shrink_to_fit();
        Ok((Value::List(items.into()), height + 1))
    }

    fn map(&mut self, depth: usize) -> Result<(Value, usize), Diagnostic> {
        let (mut entries, mut merged, mut height) = (Vec::new(), Vec::new(), 0);
        let mut first_lines = HashMap::new();
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                break;
            }
            // In quotes, as in all JSON, `<<` is a key like any other.
            let plain = matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..));
            let (Node { value: key, .. }, _) = self.node(event, line, depth)?;
            let (event, value_line) = self.next()?;
            let (Node { value, .. }, below) = self.node(event, value_line, depth)?;
            height = height.max(below);
            let Value::Text(key) = key else {
                let remedy = "write `key: value`; if this is a template, render it first";
                self.report(line, syntax("a key must be text", remedy));
                continue;
            };
            if let Some(first) = first_lines.insert(key.clone(), line) {
                let message = format!("`{}` is already set on line {first}", key.escape_debug());
                self.report(line, Diagnostic::error("duplicate_key", message, "keep one, or merge the two"));
            } else if plain && &*key == "<<" {
                merged = self.merged(value, line);
            } else {
                entries.push(Entry { key, node: Node { line, value } });
            }
        }
        // A map's own keys win over merged ones, and an earlier merged map over a later.
        let mut taken = HashSet::new();
        entries.extend(merged.into_iter().filter(|entry: &Entry| {
            !first_lines.contains_key(&entry.key) && taken.insert(entry.key.clone())
        }));
        Ok((Value::Map(entries.into()), height + 1))
    }

    fn merged(&self, value: Value, line: usize) -> Vec<Entry> {
        let sources = match value {
            Value::List(items) => items.iter().map(|item| item.value.clone()).collect(),
            single => vec![single],
        };
        let mut entries = Vec::new();
        for source in sources {
            match source {
                Value::Map(map) => entries.extend_from_slice(&map),
                _ => self.report(line, syntax("`<<` merges only maps", "write `<<: *anchor`")),
            }
        }
        entries
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), Diagnostic> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// Never quotes the line, which may hold a key.
    fn explain(&self, error: &ScanError) -> Diagnostic {
        let (line, column) = (error.marker().line(), error.marker().col() + 1);
        // The parser reads ahead, so it may meet its own limit before we meet ours.
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return self.too_deep(line);
        }
        // The parser blames a tab that continues a plain value on the line where that value starts.
        if error.info().contains("found a tab")
            && let Some(later) =
                self.text.lines().skip(line).position(|next| next.trim_start_matches(' ').starts_with('\t'))
        {
            return self
                .at(line + later + 1, syntax("a tab indents this line", "indent with spaces, not tabs"));
        }
        let source = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let indent = &source[..source.len() - source.trim_start().len()];
        let remedy = match error.info().as_str() {
            info if info.contains("anchor") => {
                "put a value that starts with `*` in quotes, as in \"*.example.com\""
            }
            info if indent.contains('\t') && !info.contains("quoted") => "indent with spaces, not tabs",
            _ if !indent.is_ascii() => {
                "indent with ordinary spaces: this line has a no-break or other Unicode space"
            }
            _ if source.contains("]:") => "put an IPv6 address in quotes, as in \"[::1]:8443\"",
            _ => GENERAL_REMEDY,
        };
        self.at(line, syntax(&format!("{} (column {column})", error.info()), remedy))
    }

    fn refuse_custom(&self, tag: Option<&Tag>, line: usize) {
        if let Some(tag) =
            tag.filter(|tag| tag.suffix_in_namespace(YAML_TAGS).is_none() && tag.suffix() != "!")
        {
            let fault = format!("the tag `{}` is not supported", tag.to_string().escape_debug());
            self.report(line, syntax(&fault, "write the value out, in quotes if it starts with `!`"));
        }
    }

    fn within_depth(&self, depth: usize, line: usize) -> Result<(), Diagnostic> {
        if depth > MAX_DEPTH { Err(self.too_deep(line)) } else { Ok(()) }
    }

    fn too_deep(&self, line: usize) -> Diagnostic {
        self.at(line, too_complex(format!("it nests deeper than {MAX_DEPTH} levels")))
    }

    fn report(&self, line: usize, diagnostic: Diagnostic) {
        self.faults.report(self.at(line, diagnostic));
    }

    fn at(&self, line: usize, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.at(&self.file.at_line(line))
    }
}

fn syntax(fault: &str, remedy: &str) -> Diagnostic {
    Diagnostic::error("yaml_syntax", format!("not valid YAML: {fault}"), remedy)
}

/// What `!!` stands for.
const YAML_TAGS: &str = "tag:yaml.org,2002:";
/// How far the parser reads ahead for the colon of a key, holding all that it passes. JSON has no limit on keys.
const LONGEST_KEY: usize = 16 << 10;
const GENERAL_REMEDY: &str = "check the indentation, quotes and brackets on this line and the one before";
/// CustomResourceDefinitions, the deepest manifests in use, stay below 40.
const MAX_DEPTH: usize = 100;
const MAX_ALIASED: usize = 64 << 20;
/// What a node counts for besides its text.
const NODE_SIZE: usize = 16;
