/// Why the mock would not do something. A client gets it as a response code and a remark.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{remark} (code {code})")]
pub struct Refusal {
    pub(crate) code: i32,
    pub(crate) remark: String,
    /// Which of the rules on reading refused a pull.
    pub(crate) forbidden_type: Option<u8>,
}

impl Refusal {
    pub(crate) fn new(code: i32, remark: impl Into<String>) -> Self {
        let remark = remark.into();
        Self {
            code,
            remark,
            forbidden_type: None,
        }
    }
}
