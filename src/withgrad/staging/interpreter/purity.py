"""The library functions whose result depends on their arguments alone, and that change nothing.

Only these are called on the program's behalf, while compiling or before a compiled call.
"""

from __future__ import annotations

import functools
import inspect
from types import MappingProxyType, ModuleType

import numpy as np

from withgrad.foreign import module_of, name_of, package_of
from withgrad.ops import registry


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Every function and class in these is pure, unless it takes a seed or sets an option.
_MODULES = _names(
    """cmath fractions itertools math operator _operator opt_einsum re string textwrap
    unicodedata numpy.char numpy.dtypes numpy.fft numpy.lib.array_utils numpy.lib.scimath
    numpy.lib.stride_tricks numpy.linalg numpy.ma numpy.polynomial numpy.strings
    scipy.cluster scipy.constants scipy.differentiate scipy.fft scipy.fftpack scipy.integrate
    scipy.interpolate scipy.linalg scipy.ndimage scipy.optimize scipy.signal scipy.sparse
    scipy.spatial scipy.special scipy.stats statistics _statistics"""
)
_SEEDS = _names("rng random_state seed")
_SETTERS = ("set_", "seterr", "register_", "skip_backend", "errstate", "purge", "delitem", "save")
_FUNCTIONS = {
    "builtins": _names(
        """abs all any ascii bin bool bytes callable chr complex dict divmod enumerate filter float
        format frozenset hash hex int isinstance issubclass len list map max min object oct ord pow
        range repr reversed round set slice sorted str sum tuple type zip"""
    ),
    "collections": _names("Counter OrderedDict defaultdict deque namedtuple"),
    "contextlib": _names("nullcontext suppress"),
    "dataclasses": _names("asdict astuple fields is_dataclass replace"),
    "json": _names("dumps loads"),
    "numpy": _names(
        """apply_over_axes array2string array_equiv array_repr array_str asmatrix bartlett base_repr
        binary_repr blackman bmat broadcast busday_count busday_offset bytes_ can_cast common_type
        complex64 complex128 dtype einsum_path finfo float16 format_float_positional
        format_float_scientific frombuffer fromstring hamming hanning histogram2d histogramdd
        histogram_bin_edges iinfo is_busday isdtype issubdtype kaiser longdouble longlong
        mask_indices matrix min_scalar_type mintypecode ndenumerate ndindex normalize_axis_index
        normalize_axis_tuple packbits poly poly1d polydiv promote_types require roots row_stack
        setxor1d sort_complex str_ timedelta64 ulonglong unique_all unique_counts unique_inverse
        unique_values unpackbits vectorize __array_namespace_info__"""
    ),
    "pandas": _names(
        """Categorical DataFrame Index RangeIndex Series Timedelta concat crosstab cut factorize
        get_dummies isna isnull merge notna notnull pivot_table qcut to_numeric to_timedelta
        unique"""
    ),
}
# Every method of these is pure, or changes only a container, which the heap keeps track of.
_VALUES = _names("builtins collections fractions inspect re")
_WRAPPING_CONTAINERS = ("ChainMap.", "Mutable", "User")  # but these change one inside themselves
# The methods of arrays, tables, distributions, polynomials, interpolants, trees and rotations.
METHODS = _names(
    """__call__ abs add agg aggregate all antiderivative any apply argmax argmin argsort assign
    astype basis basis_element between bfill ccdf cdf clip compressed confidence_interval conj
    contains convert copy corr count count_neighbors cov cumcount cummax cummin cumprod cumsum
    cutdeg degree deriv derivative derivatives describe design_matrix diagonal diff div dot drop
    drop_duplicates dropna duplicated endswith entropy eq equals ev evaluate ewm expanding expect
    factorize ffill filled fillna find_simplex first fit flatten floordiv fromroots ge get
    get_indexer get_level_values get_loc groupby gt has_samecoef head icdf idxmax idxmin integ
    integral integrate integrate_box_1d interpolate interval inv inv_cdf is_integer isel isf isin
    isna isnull item join keys kurt kurtosis last le len linspace logcdf logpdf logpmf logsf lower
    lt magnitude map mask max maximum mean median melt merge min minimum mod mode moment mul
    multiply ne newbyteorder ngroup nlargest nonzero notna notnull nsmallest nunique outer overlap
    partial_derivative pct_change pdf pivot pivot_table pmf pow power ppf prod quantile quantiles
    query_ball_point query_pairs rank ravel reduce reindex rename repeat replace resample
    reset_index reshape resolve_dtypes rolling roots round searchsorted sel select_dtypes sem
    set_axis set_index sf shift size skew solve sort_index sort_values squeeze stack startswith
    stats std strip sub sum support swapaxes tail take to_dict to_frame to_list to_numpy to_series
    toarray tobytes tocoo tocsc tocsr todense tolist total_seconds trace transform transpose trim
    truediv truncate unique unstack upper value_counts var view where xs zscore
    capabilities default_device default_dtypes devices dtypes"""
)


# What the compiled program cannot change, and so may read before it starts.
_LOOKUPS = _names(
    """importlib.metadata.version importlib.util.find_spec logging.getLogger os.cpu_count os.getenv
    platform.machine platform.python_version platform.system posix.cpu_count posix.getpid
    sys.getrecursionlimit _thread.get_ident configparser.get configparser.getboolean
    configparser.getfloat configparser.getint configparser.has_option configparser.has_section
    _contextvars.get"""
)
# Bookkeeping is harmless to try out, and is done in its turn. A procedure needs no trying.
_PROCEDURES = _names(
    """numpy.set_printoptions time.sleep warnings.filterwarnings warnings.resetwarnings
    warnings.simplefilter _io.flush _hashlib.update logging.setLevel logging.disable"""
)
_BOOKKEEPING = _names(
    """gc.collect logging.getEffectiveLevel logging.isEnabledFor numpy.get_printoptions numpy.geterr
    numpy.printoptions numpy.seterr warnings.catch_warnings genericpath.exists genericpath.isfile
    genericpath.isdir posixpath.join posixpath.dirname posixpath.basename uuid.uuid4"""
)
_BOOKKEEPING_MODULES = _names("_blake2 _hashlib base64 binascii datetime hashlib time zlib")
_DESCRIBING_CODE = _names(
    """get_annotations get_args get_origin get_type_hints getfullargspec isabstract isbuiltin
    isclass isfunction isgeneratorfunction ismethod ismodule isroutine signature"""
)


def _full_names(function: object) -> set[str]:
    return {f"{home(function)}.{name_of(function)}" for home in (module_of, package_of)}


def is_lookup(function: object) -> bool:
    is_of_view = type(getattr(function, "__self__", None)) is MappingProxyType
    return (is_of_view and name_of(function) == "get") or bool(_LOOKUPS & _full_names(function))


def is_procedure(function: object) -> bool:
    return not _PROCEDURES.isdisjoint(_full_names(function))


def is_bookkeeping(function: object) -> bool:
    is_listed = is_procedure(function) or not _BOOKKEEPING.isdisjoint(_full_names(function))
    is_setter = name_of(function).startswith(("tzset", "clock_set"))
    return is_listed or (module_of(function) in _BOOKKEEPING_MODULES and not is_setter)


def describes_code(function: object) -> bool:
    return module_of(function) in ("inspect", "typing") and name_of(function) in _DESCRIBING_CODE


def takes_seed(function: object) -> bool:
    try:
        return not _SEEDS.isdisjoint(inspect.signature(function).parameters)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False


def _is_in_pure_module(function: object) -> bool:
    parts = module_of(function).split(".")
    return any(".".join(parts[:count]) in _MODULES for count in (1, 2, 3))


def is_pure(function: object) -> bool:
    if type(function) is np.ufunc or type(function) is functools.partial:
        return type(function) is np.ufunc or is_pure(function.func)  # type: ignore[attr-defined]
    name, package = name_of(function), package_of(function)
    if module_of(function).startswith("numpy.random") or takes_seed(function):
        return False
    owner = getattr(function, "__self__", None)
    is_method = not isinstance(owner, ModuleType | None) or (
        inspect.isroutine(function) and "." in getattr(function, "__qualname__", "")
    )
    if is_method and package in _VALUES:
        return not getattr(function, "__qualname__", "").startswith(_WRAPPING_CONTAINERS)
    if is_method:
        is_lookup = name.startswith(("as_", "from_", "get_", "query")) and package != "pandas"
        return (name in METHODS or is_lookup) and (
            package == "numpy" or _is_in_pure_module(function)
        )
    if _is_in_pure_module(function):
        return not name.startswith(_SETTERS)
    public = getattr(np, name, None) if package == "numpy" else function
    return name in _FUNCTIONS.get(package, ()) or registry.substitute(public) is not None


def impure_among(values: list[object]) -> object:
    """A function among the arguments of a pure one, which may call it, that is not pure itself."""
    callables = [x for x in values if callable(x) and not isinstance(x, type)]
    return next((f for f in callables if not is_pure(f) and package_of(f) != "withgrad"), None)
