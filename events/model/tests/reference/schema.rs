//! Reads the JSON Schema that `schemars` derives for the events. A *node* is any schema or subschema in it.

use orch_model::Event;
use schemars::generate::SchemaSettings;
use serde_json::Value;

pub struct Schema(Value);

/// One variant of an enum.
pub struct Variant<'a> {
    pub name: &'a str,
    /// The doc comment, or an empty string.
    pub description: &'a str,
    /// The schema of the variant's data, which is `Value::Null` if it has none.
    pub data: &'a Value,
}

impl Schema {
    pub fn of_events() -> Self {
        let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        Self(generator.into_root_schema_for::<Event>().to_value())
    }

    /// Every event, in the order of their declaration.
    pub fn events(&self) -> Vec<Variant<'_>> {
        variants(&self.0)
    }

    pub fn event(&self, name: &str) -> Variant<'_> {
        self.events().into_iter().find(|event| event.name == name).expect("every event is in the schema")
    }

    pub fn definition(&self, name: &str) -> &Value {
        &self.0["$defs"][name]
    }

    /// How many places refer to the type `name`.
    pub fn count_references(&self, name: &str) -> usize {
        self.0.to_string().matches(&format!("\"#/$defs/{name}\"")).count()
    }
}

pub fn description(node: &Value) -> &str {
    node["description"].as_str().unwrap_or_default()
}

/// The type that `node` refers to, if it is a reference.
pub fn referenced_name(node: &Value) -> Option<&str> {
    node["$ref"].as_str()?.strip_prefix("#/$defs/")
}

/// The schema of a map's values, if `node` is a map.
pub fn map_values(node: &Value) -> Option<&Value> {
    node.get("additionalProperties").filter(|values| values.is_object())
}

/// For an `Option` of a named type, that type. For any other node, the node itself.
pub fn without_null(node: &Value) -> &Value {
    node["anyOf"].get(0).unwrap_or(node)
}

pub fn is_nullable(node: &Value) -> bool {
    node.get("anyOf").is_some() || node["type"][1] == "null"
}

/// The JSON type of `node`, apart from null.
pub fn json_type(node: &Value) -> &str {
    node["type"].as_str().or(node["type"][0].as_str()).unwrap_or_default()
}

/// The variants of an enum. The list is empty for any other node.
pub fn variants(node: &Value) -> Vec<Variant<'_>> {
    if let Some(alternatives) = node["oneOf"].as_array() {
        return alternatives.iter().flat_map(variants_of_alternative).collect();
    }
    // `schemars` lists the variants that have neither data nor a doc comment under `enum`.
    let names = node["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
    names.map(|name| Variant { name, description: "", data: &Value::Null }).collect()
}

fn variants_of_alternative(node: &Value) -> Vec<Variant<'_>> {
    let description = description(node);
    if let Some(name) = node["const"].as_str() {
        vec![Variant { name, description, data: &Value::Null }]
    } else if let Some(name) = node["required"][0].as_str() {
        vec![Variant { name, description, data: &node["properties"][name] }]
    } else {
        variants(node)
    }
}

/// One field of a struct.
pub struct Field<'a> {
    pub name: &'a str,
    pub node: &'a Value,
    /// Whether the field is left out when it holds its default.
    pub optional: bool,
}

/// A struct's fields: the required ones in the order of their declaration, and then the others by name.
pub fn fields(node: &Value) -> Vec<Field<'_>> {
    let required: Vec<&str> = node["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let properties = node["properties"].as_object().into_iter().flatten();
    let mut fields: Vec<Field> =
        properties.map(|(name, node)| Field { name, node, optional: !required.contains(&name.as_str()) }).collect();
    fields.sort_by_key(|field| (field.optional, required.iter().position(|&name| name == field.name), field.name));
    fields
}
