"""scikit-learn on tensors, with its Array API dispatch."""

import pytest

import anyfloat as af
from tests.ecosystem.support import FLOATS, assert_agrees

sklearn = pytest.importorskip("sklearn")
decomposition, discriminant_analysis, linear_model, metrics, pipeline, preprocessing = (
    pytest.importorskip(f"sklearn.{name}")
    for name in (
        "decomposition",
        "discriminant_analysis",
        "linear_model",
        "metrics",
        "pipeline",
        "preprocessing",
    )
)

TRANSFORMERS = {
    "PCA": decomposition.PCA(3, svd_solver="full"),
    "PCA by eigh": decomposition.PCA(3, svd_solver="covariance_eigh", whiten=True),
    "PCA at random": decomposition.PCA(
        3, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0
    ),
    "StandardScaler": preprocessing.StandardScaler(),
    "MinMaxScaler": preprocessing.MinMaxScaler(clip=True),
    "MaxAbsScaler": preprocessing.MaxAbsScaler(),
    "Normalizer": preprocessing.Normalizer(),
}


@pytest.fixture(autouse=True)
def dispatch():
    with sklearn.config_context(array_api_dispatch=True):
        yield


def transformed(name, a):
    model = sklearn.clone(TRANSFORMERS[name])
    results = [model.fit_transform(a.x), model.transform(a.y)]
    if name != "Normalizer":
        results.append(model.inverse_transform(results[0]))
    return [*results, model.score(a.y)] if name == "PCA" else results


def ridge(a):
    model = linear_model.Ridge(solver="svd").fit(a.x, a.line, sample_weight=a.weights)
    return model.coef_, model.predict(a.y), model.score(a.x, a.line)


@pytest.mark.parametrize("format", FLOATS)
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name, format):
    assert_agrees(lambda a: transformed(name, a), format)


@pytest.mark.parametrize("format", FLOATS)
def test_ridge(format):
    assert_agrees(ridge, format)


@pytest.mark.parametrize("format", FLOATS)
def test_linear_discriminant_analysis(format):
    def call(a):
        model = discriminant_analysis.LinearDiscriminantAnalysis().fit(a.x, a.labels)
        return (
            abs(model.transform(a.y)),
            model.predict(a.y),
            model.predict_proba(a.y),
            model.score(a.y, a.labels),
        )

    # It works out the priors and the score in the default float format, which is float32 here.
    assert_agrees(call, format, tolerance=100 * af.finfo("float32").eps)


def test_a_pipeline_and_its_metrics():
    def call(a):
        model = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge(solver="svd"))
        scores = model.fit(a.x, a.line).predict(a.y)
        return metrics.mean_squared_error(a.line, scores), metrics.roc_curve(a.labels % 2, scores)

    assert_agrees(call, "float64")


@pytest.mark.parametrize("format", ["bfloat16", "e4m3"])
def test_narrow_formats_are_fitted_in_a_wide_one(format):
    for call in (ridge, lambda a: transformed("PCA", a), lambda a: transformed("StandardScaler", a)):
        assert_agrees(call, format, tolerance=100 * af.finfo("float32").eps)
