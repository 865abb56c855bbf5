"""The schemas of the corrections for measurement error."""

from leastwise.models.measurement_error.attenuation import AttenuationPart, MismeasuredFeature
from leastwise.models.measurement_error.york import YorkPart
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part
from leastwise.solvers.measurement_error.york import MeasurementErrors

define_schema("attenuated_feature", MismeasuredFeature, "term error_sd reliability uncorrected")
define_part("attenuation", AttenuationPart, "features")
define_schema("measurement_errors", MeasurementErrors, "x_sd y_sd correlation x_mean y_mean")
define_part("york", YorkPart, "measurement_errors information", renamed={"measurement_errors": "errors"})
