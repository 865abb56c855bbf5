"""An overview as HTML, for the report and the notebook."""

from markupsafe import Markup

from leastwise.analysis.overview.overview import Overview
from leastwise.presentation.overview import sentences
from leastwise.presentation.overview.charts import build_profile_chart
from leastwise.presentation.overview.drivers import describe_driver
from leastwise.presentation.overview.templates import render_template
from leastwise.presentation.overview.units import TargetUnits


def render_overview(overview: Overview) -> Markup:
    fit, main, drivers = overview.fit, overview.drivers.main, []
    units, count = TargetUnits.from_fit(fit), overview.sample_row_count
    for driver in main:
        profile = driver.profile
        chart = build_profile_chart(profile, TargetUnits.from_fit(fit, profile.class_index)) if profile else ""
        importance = units.format_number(driver.importance, units.choose_decimals(driver.importance))
        fraction = driver.importance / (main[0].importance or 1)
        drivers.append((describe_driver(driver, fit), chart, fraction, f"±{importance}"))
    subject = "the chance, in percentage points" if units.is_share else units.target
    observed_label = f"observed average{f' in a sample of {count:,} rows' if count else ''}, not adjusted"
    return render_template(
        "overview/overview.html",
        alerts=sentences.list_alerts(overview),
        headline=sentences.describe_performance(overview),
        drivers=drivers,
        importance_guide=f"How far each typically moves {subject}.",
        driver_guide=sentences.format_driver_guide(overview),
        no_drivers=sentences.format_no_drivers(overview),
        other_features=sentences.format_other_features(overview),
        cautions=sentences.list_cautions(overview),
        has_intervals=fit.estimate.covariance is not None,
        observed_label=observed_label if any(d.profile and d.profile.observed for d in main) else "",
    )
