//! The formats in which data is stored for analysis. An event has its format as its content type.

use super::word::word_enum;

word_enum! {
    DataFormat {
        Text = "TEXT",
        Json = "JSON",
        Xml = "XML",
        Csv = "CSV",
        Xlsx = "XLSX",
        Photo = "PHOTO",
        File = "FILE",
    }
}

impl DataFormat {
    /// Those of `Text`, `Json` and `File` are the ones that a `PUSH` gets from its bytes.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; charset=utf-8",
            Self::Json => "application/json",
            Self::Xml => "application/xml",
            Self::Csv => "text/csv",
            Self::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            Self::Photo => "image/*",
            Self::File => "application/octet-stream",
        }
    }

    pub fn of(content_type: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|it| it.content_type() == content_type)
    }
}
