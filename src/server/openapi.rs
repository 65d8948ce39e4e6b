//! The OpenAPI document, generated from the calls that the routes are.

use clap::ValueEnum;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::control::{Call, Mode, Registry, Role};
use crate::error::Error;

struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

pub(super) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut document = Document { schemas: settings.into_generator(), paths: Map::new() };
    super::register(&mut document);
    let error = document.schemas.subschema_for::<Error>();
    let refusal = json!({"type": "object", "required": ["error"], "properties": {"error": error}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "sprag", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": document.paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": {
                "description": "What was refused, why, and what to do next",
                "content": content(refusal),
            }},
            "schemas": document.schemas.take_definitions(true),
        },
    })
}

impl Registry for Document {
    fn add<C: Call>(&mut self) -> &mut Self {
        let roles = Role::value_variants().iter().filter(|role| C::admits(**role));
        let described = C::json_schema(&mut self.schemas);
        let operation = json!({
            "operationId": C::PATH.replace(['/', '-'], "_"),
            "tags": [C::PATH.split('/').next()],
            "description": described.get("description").unwrap_or(&C::PATH.into()),
            "x-roles": roles.collect::<Vec<_>>(),
            "x-writes": C::MODE == Mode::Write,
            "requestBody": {"required": true, "content": content(self.schemas.subschema_for::<C>())},
            "responses": {
                "200": {
                    "description": "Done",
                    "content": content(self.schemas.subschema_for::<C::Reply>()),
                },
                "default": {"$ref": "#/components/responses/Refusal"},
            },
        });
        self.paths.insert(format!("/v1/{}", C::PATH), json!({ "post": operation }));
        self
    }
}

fn content(schema: impl serde::Serialize) -> Value {
    json!({"application/json": {"schema": schema}})
}
