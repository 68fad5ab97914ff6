//! What recipes are made of: typed arguments, and closures as DataFusion functions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
};

use crate::plan::{Binder, type_name};

type Run = dyn Fn(&[ColumnarValue]) -> Result<ColumnarValue> + Send + Sync;

/// Two kernels with the same name and result type must do the same.
struct Kernel {
    identity: (String, DataType),
    signature: Signature,
    run: Box<Run>,
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.identity.0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.identity.1.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.run)(&call.args)
    }
}

pub(super) fn function(
    name: String,
    returns: DataType,
    run: impl Fn(&[ColumnarValue]) -> Result<ColumnarValue> + Send + Sync + 'static,
) -> Arc<ScalarUDF> {
    let signature = Signature::variadic_any(Volatility::Immutable);
    Arc::new(ScalarUDF::new_from_impl(Kernel {
        identity: (name, returns),
        signature,
        run: Box::new(run),
    }))
}

/// Applies `run` to arrays of equal length.
pub(super) fn kernel(
    name: impl Into<String>,
    returns: DataType,
    arguments: impl IntoIterator<Item = Expr>,
    run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let on_values = move |values: &[ColumnarValue]| {
        let result = run(&ColumnarValue::values_to_arrays(values)?)?;
        Ok(match values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_))) {
            true => ScalarValue::try_from_array(&result, 0)?.into(),
            false => result.into(),
        })
    };
    function(name.into(), returns, on_values).call(arguments.into_iter().collect())
}

/// An expression and its type.
#[derive(Clone)]
pub(crate) struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
}

impl Typed {
    pub(crate) fn cast(self, to: &DataType) -> Expr {
        if self.data_type == *to { self.expr } else { cast(self.expr, to.clone()) }
    }
}

/// A call of a function that has a recipe.
pub(crate) struct Call<'a> {
    pub name: &'a str,
    pub arguments: Vec<Typed>,
    pub input: &'a DFSchema,
    pub binder: &'a Binder,
}

impl<'a> Call<'a> {
    /// A call of another function in the same place.
    pub(super) fn of(&self, name: &'a str, arguments: Vec<Typed>) -> Self {
        Self { name, arguments, ..*self }
    }

    /// Checks the number of arguments, and gives it.
    pub(super) fn takes(&self, allowed: RangeInclusive<usize>) -> Result<usize> {
        let (given, (least, most)) = (self.arguments.len(), allowed.clone().into_inner());
        let wanted = match most {
            _ if allowed.contains(&given) => return Ok(given),
            usize::MAX => format!("at least {least}"),
            _ if most == least => least.to_string(),
            _ => format!("{least} to {most}"),
        };
        plan_err!("the number of arguments of {} must be {wanted}, not {given}", self.name)
    }

    pub(super) fn raw(&self, at: usize) -> Expr {
        self.arguments[at].expr.clone()
    }

    pub(super) fn all_raw(&self) -> Vec<Expr> {
        self.arguments.iter().map(|argument| argument.expr.clone()).collect()
    }

    pub(super) fn type_of(&self, at: usize) -> &DataType {
        &self.arguments[at].data_type
    }

    pub(super) fn cast(&self, at: usize, to: DataType) -> Expr {
        self.arguments[at].clone().cast(&to)
    }

    pub(super) fn text(&self, at: usize) -> Expr {
        super::cast::text(self.arguments[at].clone())
    }

    /// Text, unless it is binary or nested, which some functions take as they are.
    pub(super) fn text_or_bytes(&self, at: usize) -> Expr {
        match self.type_of(at) {
            own if own.is_string() || own.is_nested() || own.is_binary() => self.raw(at),
            _ => self.text(at),
        }
    }

    pub(super) fn number(&self, at: usize) -> Result<Typed> {
        match self.type_of(at) {
            own if own.is_numeric() || own.is_string() || own.is_null() => {
                super::cast::number(self.arguments[at].clone())
            }
            other => plan_err!("{} takes a number, not a {}", self.name, type_name(other)),
        }
    }

    pub(super) fn double(&self, at: usize) -> Result<Expr> {
        Ok(self.number(at)?.cast(&DataType::Float64))
    }

    /// A number without its fraction.
    pub(super) fn integer(&self, at: usize) -> Result<Expr> {
        self.number(at)?;
        super::convert(self.arguments[at].clone(), &skep::Type::BigInt, false)
    }

    pub(super) fn date(&self, at: usize) -> Result<Expr> {
        super::convert(self.arguments[at].clone(), &skep::Type::Date, false)
    }

    pub(super) fn timestamp(&self, at: usize) -> Result<Expr> {
        match self.type_of(at) {
            DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => {
                Ok(self.raw(at))
            }
            _ => super::convert(self.arguments[at].clone(), &skep::Type::TIMESTAMP, false),
        }
    }

    pub(super) fn constant_integer(&self, at: usize) -> Result<i64> {
        match self.integer(at)?.as_literal() {
            Some(ScalarValue::Int64(Some(number))) => Ok(*number),
            _ => plan_err!("argument {} of {} must be a constant number", at + 1, self.name),
        }
    }

    /// An argument that has to be known before any row is read.
    pub(super) fn constant_text(&self, at: usize) -> Result<&str> {
        let text = self.arguments[at].expr.as_literal().and_then(ScalarValue::try_as_str).flatten();
        text.ok_or_else(|| {
            plan_datafusion_err!("argument {} of {} must be a constant string", at + 1, self.name)
        })
    }
}

pub(super) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
