//! Shapes the evaluated job into JSON by the schema's tables, and notes where each part came from.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::duration;
use super::expand::{Block, Entry, Setting};
use super::limits::{BLOCK_WORK, Budget, MAX_DEPTH, MAX_FINDINGS, too_deep};
use super::schema::{Field, JOB, Kind, Object, Schema, group_defaults};
use super::source::{At, Fault, Span, quoted};
use super::value::Value;

/// The place of each part of some JSON, by its pointer from that JSON's root.
type Spans = BTreeMap<String, Span>;

pub(super) fn job(block: Block, budget: &Budget, warnings: &mut Vec<Fault>) -> Result<(Json, Spans), Vec<Fault>> {
    let mut decoder = Decoder { budget, faults: Vec::new(), warnings };
    let span = block.span;
    let mut job = decoder.block("job", block, &JOB);
    let inherited = ["Vault", "Secrets"].iter().try_for_each(|key| hand_down(&mut job, key, budget)).at(span);
    decoder.report(inherited);
    if decoder.faults.is_empty() {
        return Ok((Json::Object(job.object), job.spans));
    }
    decoder.faults.sort_by_key(|fault| fault.span.start);
    Err(decoder.faults)
}

/// A JSON object under construction.
struct Shaped {
    object: Object,
    spans: Spans,
}

impl Shaped {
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

fn pointer(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Goes on after a fault, so that one run reports all the misspelt names.
struct Decoder<'a> {
    budget: &'a Budget,
    faults: Vec<Fault>,
    warnings: &'a mut Vec<Fault>,
}

impl Decoder<'_> {
    fn report(&mut self, outcome: Result<(), Fault>) {
        // A block that `dynamic` repeats has its faults reported once, and so has a spent budget.
        if let Err(fault) = outcome
            && self.faults.len() < MAX_FINDINGS
            && !self.faults.iter().any(|known| known.span == fault.span || self.budget.is_spent())
        {
            self.faults.push(fault);
        }
    }

    fn block(&mut self, name: &str, block: Block, schema: &Schema) -> Shaped {
        let mut shaped = Shaped::new(schema.defaults(), block.span);
        let wants_label = schema.labelled().next().is_some();
        if block.labels.len() != usize::from(wants_label) {
            let form = if wants_label { "\"NAME\" " } else { "" };
            self.report(Err(Fault::new(block.span, format!("write this block as `{name} {form}{{ ... }}`"))));
        } else if let [label] = block.labels.as_slice() {
            schema.labelled().for_each(|field| shaped.set(field.json, label.as_str().into(), block.span));
        }

        let mut entries = Vec::new();
        for entry in block.entries {
            match schema.fields.iter().position(|field| !field.hcl.is_empty() && field.hcl == entry.name) {
                Some(_) if matches!(entry.setting, Setting::Value { value: Value::Null, .. }) => {}
                Some(row) => entries.push((row, entry)),
                None if self.faults.len() < MAX_FINDINGS => self.report(Err(unknown(name, &entry, schema))),
                None => {}
            }
        }
        for field in schema.fields.iter().filter(|field| field.required) {
            if !entries.iter().any(|(_, entry)| entry.name == field.hcl) {
                self.report(Err(Fault::new(block.span, format!("`{name}` needs the attribute `{}`", field.hcl))));
            }
        }
        entries.sort_by_key(|(row, _)| *row);
        for (row, entry) in entries {
            let outcome = self.entry(&mut shaped, &schema.fields[row], entry);
            self.report(outcome);
        }
        self.report((schema.finish)(&mut shaped.object).at(block.span));
        shaped
    }

    fn entry(&mut self, parent: &mut Shaped, field: &Field, entry: Entry) -> Result<(), Fault> {
        if let Some(schema) = field.kind.schema() {
            for block in self.blocks(entry, schema.labelled().next().is_some())? {
                let child = self.block(field.hcl, block, schema);
                self.place(parent, field, child)?;
            }
        } else if matches!(field.kind, Kind::TextMap | Kind::TextsMap | Kind::Free) {
            for block in self.blocks(entry, false)? {
                if !block.labels.is_empty() {
                    return Err(Fault::new(block.span, format!("write this block as `{} {{ ... }}`", field.hcl)));
                }
                let child =
                    if matches!(field.kind, Kind::Free) { self.free(block, 0)? } else { string_map(field, block)? };
                self.place(parent, field, child)?;
            }
        } else {
            let Setting::Value { value, span, .. } = entry.setting else {
                return Err(Fault::new(entry.span, format!("`{0}` is not a block; write `{0} = ...`", field.hcl)));
            };
            let json = scalar(&field.kind, &value).map_err(|error| format!("`{}`: {error}", field.hcl)).at(span)?;
            parent.set(field.json, json, entry.span);
            if matches!(field.kind, Kind::Operator) {
                parent.set("Operand", field.hcl.into(), entry.span);
            }
        }
        Ok(())
    }

    /// The blocks that an entry stands for. The older HCL also writes them as `name = { ... }` or a list of those,
    /// with any label as the key of one more map.
    fn blocks(&self, entry: Entry, labelled: bool) -> Result<Vec<Block>, Fault> {
        let (value, span) = match entry.setting {
            Setting::Block(block) => return Ok(vec![block]),
            Setting::Value { value, span, .. } => (value, span),
        };
        let form = if labelled { "\"NAME\" " } else { "" };
        let not_a_block = || Fault::new(span, format!("`{0}` is a block; write `{0} {form}{{ ... }}`", entry.name));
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

    /// Puts a block's JSON where its field says.
    fn place(&mut self, parent: &mut Shaped, field: &Field, child: Shaped) -> Result<(), Fault> {
        let span = child.span();
        match field.kind {
            Kind::Blocks(_) | Kind::InheritedBlocks(_) => self.push(parent, field.json, child),
            Kind::LoneTasks => {
                let mut group = Shaped::new(group_defaults(), span);
                group.set("Name", child.object["Name"].clone(), span);
                self.push(&mut group, "Tasks", child)?;
                self.push(parent, field.json, group)
            }
            Kind::Sorted(_, choose) => match choose(&child.object) {
                "Identity" if parent.object["Identity"].is_null() => self.put(parent, "Identity", child),
                "Identity" => self.push(parent, field.json, child),
                list => self.push(parent, list, child),
            },
            Kind::Keyed(_) => {
                let label = child.object["Name"].as_str().unwrap_or_default().to_owned();
                let mut blocks = Shaped::new(Object::new(), span);
                self.put(&mut blocks, &label, child)?;
                self.merge(parent, field.json, blocks)
            }
            Kind::TextMap | Kind::TextsMap => self.merge(parent, field.json, child),
            _ if parent.object.get(field.json).is_some_and(|taken| !taken.is_null()) => {
                Err(Fault::new(span, format!("there can be only one `{}` block here", field.hcl)))
            }
            _ => self.put(parent, field.json, child),
        }
    }

    fn put(&mut self, parent: &mut Shaped, key: &str, child: Shaped) -> Result<(), Fault> {
        self.warn_of_replacing(parent, &pointer(key));
        parent.object.insert(key.to_owned(), Json::Object(child.object));
        self.adopt(parent, &pointer(key), child.spans)
    }

    fn merge(&mut self, parent: &mut Shaped, key: &str, child: Shaped) -> Result<(), Fault> {
        for name in child.object.keys() {
            self.warn_of_replacing(parent, &(pointer(key) + &pointer(name)));
        }
        match &mut parent.object[key] {
            Json::Object(earlier) => earlier.extend(child.object),
            unset => *unset = Json::Object(child.object),
        }
        self.adopt(parent, &pointer(key), child.spans)
    }

    fn warn_of_replacing(&mut self, parent: &Shaped, pointer: &str) {
        if let Some(earlier) = parent.spans.get(pointer)
            && self.warnings.len() < MAX_FINDINGS
        {
            self.warnings.push(
                Fault::new(*earlier, "this is set again further down, so it is not used").help("remove one of the two"),
            );
        }
    }

    fn push(&self, parent: &mut Shaped, key: &str, child: Shaped) -> Result<(), Fault> {
        let span = child.span();
        let slot = parent.object.entry(key).or_insert(Json::Null);
        if slot.is_null() {
            *slot = Json::Array(Vec::new());
        }
        let list = slot.as_array_mut().ok_or_else(|| both_kinds(key, span))?;
        let prefix = format!("{}/{}", pointer(key), list.len());
        list.push(Json::Object(child.object));
        parent.spans.entry(pointer(key)).or_insert(span);
        self.adopt(parent, &prefix, child.spans)
    }

    fn adopt(&self, parent: &mut Shaped, prefix: &str, spans: Spans) -> Result<(), Fault> {
        for (pointer, span) in spans {
            self.budget.spend(prefix.len() + pointer.len()).at(span)?;
            parent.spans.insert(format!("{prefix}{pointer}"), span);
        }
        Ok(())
    }

    /// A block without a schema. Nomad's JSON wraps each inner block, each label and each attribute written `{ ... }`
    /// in a list of one.
    fn free(&self, block: Block, depth: usize) -> Result<Shaped, Fault> {
        let depth = depth + block.labels.len() + 1;
        if depth > MAX_DEPTH {
            return Err(Fault::new(block.span, too_deep()));
        }
        let mut shaped = Shaped::new(Object::new(), block.span);
        let mut is_block = BTreeMap::new();
        for Entry { name, span, setting } in block.entries {
            let this_is_block = matches!(setting, Setting::Block(_));
            if *is_block.entry(name.clone()).or_insert(this_is_block) != this_is_block {
                return Err(both_kinds(&name, span));
            }
            match setting {
                Setting::Block(inner) => self.push(&mut shaped, &name, self.free(inner, depth)?)?,
                Setting::Value { value: Value::Null, .. } if depth == 1 => {}
                Setting::Value { value, span: place, in_braces } => {
                    let json = value.to_json().at(place)?;
                    shaped.set(&name, if in_braces { Json::Array(vec![json]) } else { json }, span);
                }
            }
        }
        block.labels.iter().rev().try_fold(shaped, |inner, label| {
            let mut outer = Shaped::new(Object::new(), block.span);
            self.push(&mut outer, label, inner)?;
            Ok(outer)
        })
    }
}

fn both_kinds(name: &str, span: Span) -> Fault {
    Fault::new(span, format!("{} is written both as an attribute and as a block", quoted(name)))
}

fn unknown(parent: &str, entry: &Entry, schema: &Schema) -> Fault {
    let what = if matches!(entry.setting, Setting::Block(_)) { "block" } else { "attribute" };
    let fault = Fault::new(entry.span, format!("`{parent}` has no {what} {}", quoted(&entry.name)));
    let has_it =
        |field: &&Field| field.kind.schema().is_some_and(|inner| inner.fields.iter().any(|f| f.hcl == entry.name));
    let homes: Vec<&str> =
        schema.fields.iter().filter(|field| !field.hcl.is_empty()).filter(has_it).map(|field| field.hcl).collect();
    if homes.is_empty() {
        fault.suggest(&entry.name, schema.fields.iter().map(|field| field.hcl).filter(|name| !name.is_empty()))
    } else {
        fault.help(format!("it belongs inside `{}`", homes.join("` or `")))
    }
}

fn scalar(kind: &Kind, value: &Value) -> Result<Json, String> {
    Ok(match (kind, value) {
        (Kind::Integer, _) | (Kind::Duration, Value::Number(_)) => value.to_integer()?.into(),
        (Kind::Duration, _) => duration::parse(&value.to_text()?)?.into(),
        (Kind::Bool, _) => value.to_bool()?.into(),
        (Kind::Texts | Kind::TextsMap, _) => value.to_texts()?.into(),
        (Kind::Integers, _) => value.as_list()?.iter().map(Value::to_integer).collect::<Result<_, _>>()?,
        _ => value.to_text()?.into(),
    })
}

fn string_map(field: &Field, block: Block) -> Result<Shaped, Fault> {
    let mut shaped = Shaped::new(Object::new(), block.span);
    for Entry { name, span, setting } in block.entries {
        let Setting::Value { value, span: place, .. } = setting else {
            return Err(Fault::new(span, format!("`{}` holds only attributes, not blocks", field.hcl)));
        };
        let json =
            scalar(&field.kind, &value).map_err(|error| format!("{} in `{}`: {error}", quoted(&name), field.hcl));
        shaped.set(&name, json.at(place)?, span);
    }
    Ok(shaped)
}

/// In JSON only tasks have `key`. A list grows by the group's and the job's. A task without a single block of its own
/// takes its group's, or else the job's.
fn hand_down(Shaped { object: job, spans }: &mut Shaped, key: &str, budget: &Budget) -> Result<(), String> {
    let take = |object: &mut Object, span: Option<&Span>| Some((object.remove(key)?, *span?));
    let of_job = take(job, spans.get(&pointer(key)));
    for (g, group) in objects(job, "TaskGroups") {
        let of_group = take(group, spans.get(&format!("/TaskGroups/{g}/{key}")));
        for (t, task) in objects(group, "Tasks") {
            for (inherited, span) in of_group.iter().chain(&of_job) {
                budget.spend_on(&inherited.clone().into())?;
                match (&mut task[key], inherited) {
                    (Json::Array(own), Json::Array(more)) => own.extend_from_slice(more),
                    (unset @ Json::Null, _) => *unset = inherited.clone(),
                    _ => {}
                }
                spans.entry(format!("/TaskGroups/{g}/Tasks/{t}/{key}")).or_insert(*span);
            }
        }
    }
    Ok(())
}

fn objects<'a>(parent: &'a mut Object, key: &str) -> impl Iterator<Item = (usize, &'a mut Object)> + use<'a> {
    parent.get_mut(key).and_then(Json::as_array_mut).into_iter().flatten().filter_map(Json::as_object_mut).enumerate()
}
