//! A `sum` that fails rather than wraps. Floats and intervals are left to DataFusion's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, FieldRef, Int64Type,
    UInt64Type,
};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use super::arithmetic::within_precision;

fn overflow() -> DataFusionError {
    DataFusionError::Execution(
        "overflow in sum; cast to a wider type, such as DECIMAL(38,0) or DOUBLE".into(),
    )
}

fn is_exact(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Int64 | DataType::UInt64 | DataType::Decimal128(..))
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct CheckedSum(Sum);

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let data_type = arguments.return_type().clone();
        Ok(match (is_exact(&data_type), arguments.is_distinct) {
            (false, _) => self.0.accumulator(arguments)?,
            (true, false) => Box::new(Total::new(data_type)),
            (true, true) => {
                Box::new(DistinctTotal { values: self.0.accumulator(arguments)?, data_type })
            }
        })
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        match is_exact(arguments.return_type()) {
            true => self.accumulator(arguments),
            false => self.0.create_sliding_accumulator(arguments),
        }
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match arguments.return_type() {
            data_type @ DataType::Int64 => GroupTotals::boxed::<Int64Type>(data_type),
            data_type @ DataType::UInt64 => GroupTotals::boxed::<UInt64Type>(data_type),
            data_type @ DataType::Decimal128(..) => GroupTotals::boxed::<Decimal128Type>(data_type),
            _ => self.0.create_groups_accumulator(arguments)?,
        })
    }
}

#[derive(Debug)]
struct Total {
    sum: i128,
    count: usize,
    data_type: DataType,
}

impl Total {
    fn new(data_type: DataType) -> Self {
        Self { sum: 0, count: 0, data_type }
    }

    fn sum_of(&self, values: &ArrayRef) -> Result<i128> {
        fn add_up<T: ArrowPrimitiveType<Native: Into<i128>>>(values: &ArrayRef) -> Option<i128> {
            let values = values.as_primitive::<T>();
            let add = |sum: i128, value: T::Native| sum.checked_add(value.into());
            match values.null_count() {
                0 => values.values().iter().copied().try_fold(0, add),
                _ => values.iter().flatten().try_fold(0, add),
            }
        }
        let sum = match self.data_type {
            DataType::Int64 => add_up::<Int64Type>(values),
            DataType::UInt64 => add_up::<UInt64Type>(values),
            _ => add_up::<Decimal128Type>(values),
        };
        sum.ok_or_else(overflow)
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum = self.sum.checked_add(self.sum_of(&values[0])?).ok_or_else(overflow)?;
        self.count += values[0].len() - values[0].null_count();
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sum = self.sum.checked_sub(self.sum_of(&values[0])?).ok_or_else(overflow)?;
        self.count -= values[0].len() - values[0].null_count();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = match self.data_type {
            _ if self.count == 0 => return ScalarValue::try_from(&self.data_type),
            DataType::Decimal128(precision, scale) => (self.sum.unsigned_abs()
                < 10_u128.pow(precision.into()))
            .then_some(ScalarValue::Decimal128(Some(self.sum), precision, scale)),
            DataType::Int64 => i64::try_from(self.sum).ok().map(ScalarValue::from),
            _ => u64::try_from(self.sum).ok().map(ScalarValue::from),
        };
        total.ok_or_else(overflow)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// DataFusion's accumulator gathers the distinct values, and they are added up here.
#[derive(Debug)]
struct DistinctTotal {
    values: Box<dyn Accumulator>,
    data_type: DataType,
}

impl Accumulator for DistinctTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.values.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.values.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut total = Total::new(self.data_type.clone());
        total.update_batch(&[self.values.state()?[0].to_array()?.as_list::<i32>().value(0)])?;
        total.evaluate()
    }

    fn size(&self) -> usize {
        self.values.size()
    }
}

struct GroupTotals {
    totals: Box<dyn GroupsAccumulator>,
    overflowed: Arc<AtomicBool>,
}

impl GroupTotals {
    fn boxed<T: ArrowPrimitiveType + Send>(data_type: &DataType) -> Box<dyn GroupsAccumulator> {
        let overflowed = Arc::new(AtomicBool::new(false));
        let flag = overflowed.clone();
        let add = move |total: &mut T::Native, value| match total.add_checked(value) {
            Ok(sum) => *total = sum,
            Err(_) => flag.store(true, Ordering::Relaxed),
        };
        Box::new(Self {
            totals: Box::new(PrimitiveGroupsAccumulator::<T, _>::new(data_type, add)),
            overflowed,
        })
    }

    fn check(&self) -> Result<()> {
        if self.overflowed.load(Ordering::Relaxed) { Err(overflow()) } else { Ok(()) }
    }
}

impl GroupsAccumulator for GroupTotals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.update_batch(values, groups, filter, group_count)?;
        self.check()
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.totals.merge_batch(states, groups, group_count)?;
        self.check()
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        within_precision(self.totals.evaluate(emit_to)?).map_err(|_| overflow())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.totals.state(emit_to)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.totals.convert_to_state(values, filter)
    }

    fn size(&self) -> usize {
        self.totals.size()
    }

    fn shrink_to_fit(&mut self) {
        self.totals.shrink_to_fit();
    }
}
