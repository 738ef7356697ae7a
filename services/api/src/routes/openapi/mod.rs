//! Generates `docs/reference/openapi.json` from the route table, and tests that the file is current.

pub mod bodies;
pub mod parameters;

use std::fs;
use std::path::Path;

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use self::parameters::Parameter;
use super::{Route, Verb, table};
use crate::access::Need;

const FILE: &str = "docs/reference/openapi.json";
const REGENERATE: &str = "ORCH_UPDATE_DOCS=1 cargo test -p orch-api --lib openapi";

const INTRODUCTION: &str = "orch serves Nomad's HTTP API, and adds its own routes under `/v1/orch/`. Every PUT route \
    also accepts POST, and the keys of a request's body may be in any case. docs/reference/api.md explains blocking \
    queries, filters, errors and limits.";

/// What the table says about a route for its documentation.
pub struct RouteDoc {
    pub summary: &'static str,
    /// Groups of query parameters, each with the name of its constant.
    pub query: &'static [(&'static str, &'static [Parameter])],
    pub request: Option<fn(&mut SchemaGenerator) -> schemars::Schema>,
    /// Returns OpenAPI's `responses` for a success.
    pub responses: fn(&mut SchemaGenerator) -> Value,
}

struct Document {
    /// Requests and replies have separate generators. In a request, a field is optional if the server has a default for
    /// it. In a reply, it is optional if the server may omit it.
    requests: SchemaGenerator,
    replies: SchemaGenerator,
    parameters: Map<String, Value>,
}

impl Document {
    fn generate() -> Value {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.definitions_path = "/components/schemas".into();
        });
        let mut document = Self {
            requests: settings.clone().for_deserialize().into_generator(),
            replies: settings.for_serialize().into_generator(),
            parameters: Map::new(),
        };
        let mut paths = json!({});
        for route in table() {
            let method = match route.verb {
                Verb::Get => "get",
                Verb::Put => "put",
                Verb::Delete => "delete",
            };
            paths[route.path][method] = document.operation(method, &route);
        }
        // If a type appears in both requests and replies, the schema for replies is the one that is kept.
        let mut schemas = document.requests.take_definitions(true);
        schemas.extend(document.replies.take_definitions(true));
        let error = json!({
            "description": "An error, as text that says what to do.",
            "content": {"text/plain": {"schema": {"type": "string"}}},
        });
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "orch",
                "version": env!("CARGO_PKG_VERSION"),
                "description": INTRODUCTION,
                "x-generated-by": REGENERATE,
            },
            "servers": [{"url": "http://127.0.0.1:4646"}],
            // The empty entry allows a request without a token, which works while ACLs are off.
            "security": [{"NomadToken": []}, {"Bearer": []}, {}],
            "paths": paths,
            "components": {
                "schemas": schemas,
                "parameters": document.parameters,
                "responses": {"Error": error},
                "securitySchemes": {
                    "NomadToken": {"type": "apiKey", "in": "header", "name": "X-Nomad-Token"},
                    "Bearer": {"type": "http", "scheme": "bearer"},
                },
            },
        })
    }

    fn operation(&mut self, method: &str, route: &Route) -> Value {
        let words = route.path.trim_start_matches("/v1").replace(['{', '}'], "").replace(['/', '-'], "_");
        let suffix = if route.path.starts_with("/v1/") { "" } else { "_unversioned" };
        let mut operation = json!({
            "operationId": format!("{method}{words}{suffix}"),
            "summary": route.doc.summary.trim(),
            "description": match route.need {
                Need::Public => "Needs no token.".to_owned(),
                need => format!("With ACLs on, needs {need}."),
            },
            "parameters": self.parameter_references(route),
            "responses": (route.doc.responses)(&mut self.replies),
        });
        operation["responses"]["default"] = json!({"$ref": "#/components/responses/Error"});
        if let Some(schema) = route.doc.request {
            operation["requestBody"] = json!({"content": {"application/json": {"schema": schema(&mut self.requests)}}});
        }
        operation
    }

    fn parameter_references(&mut self, route: &Route) -> Vec<Value> {
        let mut definitions = Vec::new();
        for name in ["id", "tag"].into_iter().filter(|name| route.path.contains(&format!("{{{name}}}"))) {
            let definition = json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
            definitions.push((format!("path.{name}"), definition));
        }
        for (group, parameters) in route.doc.query.iter().chain(&[("COMMON", parameters::COMMON)]) {
            for parameter in *parameters {
                definitions.push((format!("{}.{}", group.to_lowercase(), parameter.name), parameter.to_openapi()));
            }
        }
        let references = definitions.iter().map(|(key, _)| json!({"$ref": format!("#/components/parameters/{key}")}));
        let references = references.collect();
        self.parameters.extend(definitions);
        references
    }
}

#[test]
fn the_openapi_file_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(FILE);
    let generated = format!("{:#}\n", Document::generate());
    if std::env::var_os("ORCH_UPDATE_DOCS").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|stored| stored == generated);
    assert!(is_current, "{FILE} is stale; regenerate it with `{REGENERATE}`");
}
