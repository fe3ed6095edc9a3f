//! Whether a database that the hub can reach is one that it can work in.

use super::sql::{Rows, sql};
use super::{Result, Store};

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("no schema on the role's search_path exists and is open to it")]
    NoSchema,
    /// The log needs that at run time too, for its partitions.
    #[error("the role may not create tables in the schema {schema}")]
    NoCreate { schema: String, role: String },
    #[error("its encoding is {0}, which cannot hold every topic and name")]
    Encoding(String),
}

impl Store {
    pub async fn unfitness(&self) -> Result<Option<Unfit>> {
        if !self.is_shared() {
            return Ok(None);
        }
        let statement = sql(
            "SELECT quote_ident(current_schema()) AS schema, quote_ident(current_user) AS role,
             coalesce(has_schema_privilege(current_schema(), 'CREATE'), FALSE) AS may_create,
             current_setting('server_encoding') AS encoding",
        );
        let rows = self.lanes.health.run(statement).await?;
        let row = rows.one()?;
        let Some(schema) = row.get::<Option<String>>("schema")? else {
            return Ok(Some(Unfit::NoSchema));
        };
        if !row.get::<bool>("may_create")? {
            let role = row.get("role")?;
            return Ok(Some(Unfit::NoCreate { schema, role }));
        }
        let encoding: String = row.get("encoding")?;
        // SQL_ASCII stores the bytes that it is given.
        let holds_any_text = ["UTF8", "SQL_ASCII"].contains(&encoding.as_str());
        Ok((!holds_any_text).then_some(Unfit::Encoding(encoding)))
    }
}
