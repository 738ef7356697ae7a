//! Converts the evaluated job into JSON by the tables in `schema`, and records where in the file each part came from.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::duration;
use super::expand::{Block, Entry, Setting};
use super::limits::{BLOCK_WORK, Budget, MAX_DEPTH, MAX_DIAGNOSTICS, too_deep};
use super::schema::{Field, FieldKind, JOB, Object, Schema, group_defaults};
use super::source::{At, SourceError, Span, quoted};
use super::value::Value;

/// The span of each part of a JSON object, by its JSON pointer within that object.
type Spans = BTreeMap<String, Span>;

/// Returns the job's JSON and the spans of its parts, or all the errors in the order of the file.
pub(super) fn job(
    block: Block,
    budget: &Budget,
    warnings: &mut Vec<SourceError>,
) -> Result<(Json, Spans), Vec<SourceError>> {
    let mut decoder = Decoder { budget, errors: Vec::new(), warnings };
    let span = block.span;
    let mut job = decoder.block("job", block, &JOB);
    let inherited = ["Vault", "Secrets"].iter().try_for_each(|key| inherit_into_tasks(&mut job, key, budget)).at(span);
    decoder.report(inherited);
    if decoder.errors.is_empty() {
        return Ok((Json::Object(job.object), job.spans));
    }
    decoder.errors.sort_by_key(|error| error.span.start);
    Err(decoder.errors)
}

/// A block's JSON object under construction, with the spans of its parts.
struct JsonBlock {
    object: Object,
    spans: Spans,
}

impl JsonBlock {
    fn new(object: Object, span: Span) -> Self {
        Self { object, spans: Spans::from([(String::new(), span)]) }
    }

    fn span(&self) -> Span {
        self.spans.get("").copied().unwrap_or_default()
    }

    fn set(&mut self, key: &str, value: Json, span: Span) {
        self.object.insert(key.to_owned(), value);
        self.spans.insert(pointer(key), span);
    }
}

/// The JSON pointer of `key` within its object.
fn pointer(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Converts blocks to JSON and collects the errors. It continues after an error, so that one run reports every misspelt
/// name.
struct Decoder<'a> {
    budget: &'a Budget,
    errors: Vec<SourceError>,
    warnings: &'a mut Vec<SourceError>,
}

impl Decoder<'_> {
    fn report(&mut self, result: Result<(), SourceError>) {
        // An error in a block that `dynamic` repeats is reported only once, and so is an exhausted budget.
        if let Err(error) = result
            && self.errors.len() < MAX_DIAGNOSTICS
            && !self.errors.iter().any(|known| known.span == error.span || self.budget.is_spent())
        {
            self.errors.push(error);
        }
    }

    fn block(&mut self, name: &str, block: Block, schema: &Schema) -> JsonBlock {
        let mut decoded = JsonBlock::new(schema.defaults(), block.span);
        let wants_label = schema.label_fields().next().is_some();
        if block.labels.len() != usize::from(wants_label) {
            let form = if wants_label { "\"NAME\" " } else { "" };
            self.report(Err(SourceError::new(block.span, format!("write this block as `{name} {form}{{ ... }}`"))));
        } else if let [label] = block.labels.as_slice() {
            for field in schema.label_fields() {
                decoded.set(field.json, label.as_str().into(), block.span);
            }
        }

        let mut entries = Vec::new();
        for entry in block.entries {
            match schema.fields.iter().position(|field| !field.hcl.is_empty() && field.hcl == entry.name) {
                Some(_) if matches!(entry.setting, Setting::Value { value: Value::Null, .. }) => {}
                Some(row) => entries.push((row, entry)),
                None if self.errors.len() < MAX_DIAGNOSTICS => self.report(Err(unknown_entry(name, &entry, schema))),
                None => {}
            }
        }
        for field in schema.fields.iter().filter(|field| field.required) {
            if !entries.iter().any(|(_, entry)| entry.name == field.hcl) {
                self.report(Err(SourceError::new(block.span, format!("`{name}` needs the attribute `{}`", field.hcl))));
            }
        }
        entries.sort_by_key(|(row, _)| *row);
        for (row, entry) in entries {
            let result = self.entry(&mut decoded, &schema.fields[row], entry);
            self.report(result);
        }
        self.report((schema.finish)(&mut decoded.object).at(block.span));
        decoded
    }

    fn entry(&mut self, parent: &mut JsonBlock, field: &Field, entry: Entry) -> Result<(), SourceError> {
        if let Some(schema) = field.kind.schema() {
            for block in self.blocks(entry, schema.label_fields().next().is_some())? {
                let child = self.block(field.hcl, block, schema);
                self.attach(parent, field, child)?;
            }
        } else if matches!(field.kind, FieldKind::TextMap | FieldKind::TextsMap | FieldKind::Untyped) {
            for block in self.blocks(entry, false)? {
                if !block.labels.is_empty() {
                    return Err(SourceError::new(block.span, format!("write this block as `{} {{ ... }}`", field.hcl)));
                }
                let child = if matches!(field.kind, FieldKind::Untyped) {
                    self.untyped_block(block, 0)?
                } else {
                    string_map(field, block)?
                };
                self.attach(parent, field, child)?;
            }
        } else {
            let Setting::Value { value, span, .. } = entry.setting else {
                return Err(SourceError::new(
                    entry.span,
                    format!("`{0}` is not a block; write `{0} = ...`", field.hcl),
                ));
            };
            let json = scalar(&field.kind, &value).map_err(|error| format!("`{}`: {error}", field.hcl)).at(span)?;
            parent.set(field.json, json, entry.span);
            if matches!(field.kind, FieldKind::OperatorShorthand) {
                parent.set("Operand", field.hcl.into(), entry.span);
            }
        }
        Ok(())
    }

    /// The blocks that an entry stands for. HCL 1 also allows a block as `name = { ... }` or as a list of such maps,
    /// and a label as the key of an enclosing map.
    fn blocks(&self, entry: Entry, labelled: bool) -> Result<Vec<Block>, SourceError> {
        let (value, span) = match entry.setting {
            Setting::Block(block) => return Ok(vec![block]),
            Setting::Value { value, span, .. } => (value, span),
        };
        let form = if labelled { "\"NAME\" " } else { "" };
        let not_a_block =
            || SourceError::new(span, format!("`{0}` is a block; write `{0} {form}{{ ... }}`", entry.name));
        let block = |labels, value| {
            let Value::Map(items) = value else { return Err(not_a_block()) };
            self.budget.spend(BLOCK_WORK).at(span)?;
            let entries = items.into_iter().map(|(name, item)| Entry {
                name,
                span: entry.span,
                setting: Setting::Value { value: item, span, in_braces: false },
            });
            Ok(Block { span: entry.span, labels, entries: entries.collect() })
        };
        match value {
            Value::Map(items) if labelled => items.into_iter().map(|(label, item)| block(vec![label], item)).collect(),
            Value::List(items) if !labelled => items.into_iter().map(|item| block(Vec::new(), item)).collect(),
            single => Ok(vec![block(Vec::new(), single)?]),
        }
    }

    /// Adds a block's JSON to its parent, in the way that the field's kind calls for.
    fn attach(&mut self, parent: &mut JsonBlock, field: &Field, child: JsonBlock) -> Result<(), SourceError> {
        let span = child.span();
        match field.kind {
            FieldKind::Blocks(_) | FieldKind::InheritedBlocks(_) => self.push(parent, field.json, child),
            FieldKind::TasksUnderJob => {
                let mut group = JsonBlock::new(group_defaults(), span);
                group.set("Name", child.object["Name"].clone(), span);
                self.push(&mut group, "Tasks", child)?;
                self.push(parent, field.json, group)
            }
            FieldKind::BlocksByContent(_, choose) => match choose(&child.object) {
                // Only the first unnamed `identity` becomes the default one. Any others join the list.
                "Identity" if parent.object["Identity"].is_null() => self.put(parent, "Identity", child),
                "Identity" => self.push(parent, field.json, child),
                list => self.push(parent, list, child),
            },
            FieldKind::Keyed(_) => {
                let label = child.object["Name"].as_str().unwrap_or_default().to_owned();
                let mut blocks = JsonBlock::new(Object::new(), span);
                self.put(&mut blocks, &label, child)?;
                self.merge(parent, field.json, blocks)
            }
            FieldKind::TextMap | FieldKind::TextsMap => self.merge(parent, field.json, child),
            _ if parent.object.get(field.json).is_some_and(|taken| !taken.is_null()) => {
                Err(SourceError::new(span, format!("there can be only one `{}` block here", field.hcl)))
            }
            _ => self.put(parent, field.json, child),
        }
    }

    /// Sets `parent[key]` to the child.
    fn put(&mut self, parent: &mut JsonBlock, key: &str, child: JsonBlock) -> Result<(), SourceError> {
        self.warn_of_replacing(parent, &pointer(key));
        parent.object.insert(key.to_owned(), Json::Object(child.object));
        self.add_child_spans(parent, &pointer(key), child.spans)
    }

    /// Adds the child's keys to the object at `parent[key]`.
    fn merge(&mut self, parent: &mut JsonBlock, key: &str, child: JsonBlock) -> Result<(), SourceError> {
        for name in child.object.keys() {
            self.warn_of_replacing(parent, &(pointer(key) + &pointer(name)));
        }
        match &mut parent.object[key] {
            Json::Object(earlier) => earlier.extend(child.object),
            unset => *unset = Json::Object(child.object),
        }
        self.add_child_spans(parent, &pointer(key), child.spans)
    }

    fn warn_of_replacing(&mut self, parent: &JsonBlock, pointer: &str) {
        if let Some(earlier) = parent.spans.get(pointer)
            && self.warnings.len() < MAX_DIAGNOSTICS
        {
            self.warnings.push(
                SourceError::new(*earlier, "this is set again further down, so it is not used")
                    .help("remove one of the two"),
            );
        }
    }

    /// Appends the child to the list at `parent[key]`.
    fn push(&self, parent: &mut JsonBlock, key: &str, child: JsonBlock) -> Result<(), SourceError> {
        let span = child.span();
        let slot = parent.object.entry(key).or_insert(Json::Null);
        if slot.is_null() {
            *slot = Json::Array(Vec::new());
        }
        let list = slot.as_array_mut().ok_or_else(|| attribute_and_block_error(key, span))?;
        let prefix = format!("{}/{}", pointer(key), list.len());
        list.push(Json::Object(child.object));
        parent.spans.entry(pointer(key)).or_insert(span);
        self.add_child_spans(parent, &prefix, child.spans)
    }

    fn add_child_spans(&self, parent: &mut JsonBlock, prefix: &str, spans: Spans) -> Result<(), SourceError> {
        for (pointer, span) in spans {
            self.budget.spend(prefix.len() + pointer.len()).at(span)?;
            parent.spans.insert(format!("{prefix}{pointer}"), span);
        }
        Ok(())
    }

    /// Decodes a block that has no schema. As in Nomad's JSON, each inner block, each label and each attribute that is
    /// written as `{ ... }` is wrapped in a list of one item.
    fn untyped_block(&self, block: Block, depth: usize) -> Result<JsonBlock, SourceError> {
        let depth = depth + block.labels.len() + 1;
        if depth > MAX_DEPTH {
            return Err(SourceError::new(block.span, too_deep()));
        }
        let mut decoded = JsonBlock::new(Object::new(), block.span);
        let mut is_block = BTreeMap::new();
        for Entry { name, span, setting } in block.entries {
            let this_is_block = matches!(setting, Setting::Block(_));
            if *is_block.entry(name.clone()).or_insert(this_is_block) != this_is_block {
                return Err(attribute_and_block_error(&name, span));
            }
            match setting {
                Setting::Block(inner) => self.push(&mut decoded, &name, self.untyped_block(inner, depth)?)?,
                // As in a block with a schema, a null attribute at the top level counts as not set.
                Setting::Value { value: Value::Null, .. } if depth == 1 => {}
                Setting::Value { value, span: value_span, in_braces } => {
                    let json = value.to_json().at(value_span)?;
                    decoded.set(&name, if in_braces { Json::Array(vec![json]) } else { json }, span);
                }
            }
        }
        block.labels.iter().rev().try_fold(decoded, |inner, label| {
            let mut outer = JsonBlock::new(Object::new(), block.span);
            self.push(&mut outer, label, inner)?;
            Ok(outer)
        })
    }
}

fn attribute_and_block_error(name: &str, span: Span) -> SourceError {
    SourceError::new(span, format!("{} is written both as an attribute and as a block", quoted(name)))
}

fn unknown_entry(parent: &str, entry: &Entry, schema: &Schema) -> SourceError {
    let what = if matches!(entry.setting, Setting::Block(_)) { "block" } else { "attribute" };
    let error = SourceError::new(entry.span, format!("`{parent}` has no {what} {}", quoted(&entry.name)));
    let contains_entry = |field: &&Field| {
        field.kind.schema().is_some_and(|inner| inner.fields.iter().any(|child| child.hcl == entry.name))
    };
    let parents: Vec<&str> = schema
        .fields
        .iter()
        .filter(|field| !field.hcl.is_empty())
        .filter(contains_entry)
        .map(|field| field.hcl)
        .collect();
    if parents.is_empty() {
        error.suggest(&entry.name, schema.fields.iter().map(|field| field.hcl).filter(|name| !name.is_empty()))
    } else {
        error.help(format!("it belongs inside `{}`", parents.join("` or `")))
    }
}

fn scalar(kind: &FieldKind, value: &Value) -> Result<Json, String> {
    Ok(match (kind, value) {
        (FieldKind::Integer, _) | (FieldKind::Duration, Value::Number(_)) => value.to_integer()?.into(),
        (FieldKind::Duration, _) => duration::parse(&value.to_text()?)?.into(),
        (FieldKind::Bool, _) => value.to_bool()?.into(),
        (FieldKind::Texts | FieldKind::TextsMap, _) => value.to_texts()?.into(),
        (FieldKind::Integers, _) => value.as_list()?.iter().map(Value::to_integer).collect::<Result<_, _>>()?,
        _ => value.to_text()?.into(),
    })
}

fn string_map(field: &Field, block: Block) -> Result<JsonBlock, SourceError> {
    let mut decoded = JsonBlock::new(Object::new(), block.span);
    for Entry { name, span, setting } in block.entries {
        let Setting::Value { value, span: value_span, .. } = setting else {
            return Err(SourceError::new(span, format!("`{}` holds only attributes, not blocks", field.hcl)));
        };
        let json =
            scalar(&field.kind, &value).map_err(|error| format!("{} in `{}`: {error}", quoted(&name), field.hcl));
        decoded.set(&name, json.at(value_span)?, span);
    }
    Ok(decoded)
}

/// Moves `key` from the job and its groups into their tasks, because in JSON only tasks have it.
///
/// If the value is a list, the group's and the job's items are appended to the task's. If it is a single block, a task
/// without its own gets its group's, or else the job's.
fn inherit_into_tasks(
    JsonBlock { object: job, spans }: &mut JsonBlock,
    key: &str,
    budget: &Budget,
) -> Result<(), String> {
    let take = |object: &mut Object, span: Option<&Span>| Some((object.remove(key)?, *span?));
    let of_job = take(job, spans.get(&pointer(key)));
    for (group_index, group) in objects(job, "TaskGroups") {
        let of_group = take(group, spans.get(&format!("/TaskGroups/{group_index}/{key}")));
        for (task_index, task) in objects(group, "Tasks") {
            for (inherited, span) in of_group.iter().chain(&of_job) {
                budget.spend_on_value(&inherited.clone().into())?;
                match (&mut task[key], inherited) {
                    (Json::Array(own), Json::Array(more)) => own.extend_from_slice(more),
                    (unset @ Json::Null, _) => *unset = inherited.clone(),
                    _ => {}
                }
                spans.entry(format!("/TaskGroups/{group_index}/Tasks/{task_index}/{key}")).or_insert(*span);
            }
        }
    }
    Ok(())
}

/// The objects in the list at `parent[key]`, with their indexes.
fn objects<'a>(parent: &'a mut Object, key: &str) -> impl Iterator<Item = (usize, &'a mut Object)> + use<'a> {
    parent.get_mut(key).and_then(Json::as_array_mut).into_iter().flatten().filter_map(Json::as_object_mut).enumerate()
}
