"""What vendors call their columns, and how any other header becomes a field's name."""

import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.read.roles import FACTOR_ROLES, FLAG_ROLES, KEY_ROLES, PRICE_ROLES
from sim_adapters.importer.report import ImportReport

IGNORE = "ignore"

# Spellings, less case, spaces and punctuation. Where a file has several of one role, the earliest here is taken.
_SPELLINGS = {
    "date": "date tradedate tradingdate tradingday dlycaldt datetime timestamp day dt time datum fecha "
    "日期 交易日期 时间 dates trddt traddt opentime windowstart 日付 dlstdt",
    "known": "known knowndate availabledate dateavailable asof asofdate fanndate anndate announcedate announcementdate "
    "filingdate fillingdate filed datefiled accepteddate publishdate pubdate releasedate reporteddate "
    "datekey rdq 公告日期",
    "period_end": "periodend periodenddate fiscaldateending fiscalperiodend fiscaldate reportperiod reportdate "
    "calendardate datadate statdate quarterend 报告期",
    "start": "start startdate from fromdate effectivedate dateadded added indate",
    "end": "end enddate to todate thru dateremoved removed outdate",
    "symbol": "permno symbol ticker tscode code stockcode instrument tic secid sid orderbookid ric asset stock symbols "
    "tickers security stockid id 股票代码 证券代码 代码 "
    "stkcd securitiescode sccode tckrsymb 銘柄コード コード name",
    "open": "open openprice opening pxopen openprc dlyopen prcod 开盘 开盘价 priceopen opnprc opnpric 始値",
    "high": "high highprice pxhigh askhi dlyhigh prchd 最高 最高价 pricehigh hiprc hghpric 高値",
    "low": "low lowprice pxlow bidlo dlylow prcld 最低 最低价 pricelow loprc lwpric 安値",
    "close": "close closeprice closingprice closing closelast pxlast dlyprc dlyclose prccd prc 收盘 收盘价 "
    "priceclose clsprc clspric 終値 last price",
    "vwap": "vwap 均价",
    "volume": "volume vol pxvolume dlyvol cshtrd totaltradequantity sharestraded 成交量 "
    "tottrdqty ttltradgvol noofshrs dnshrtrd 出来高",
    "amount": "amount money dollarvolume 成交额 成交金额 tottrdval ttltrfval netturnov dnvaltrd "
    "turnovervalue quotevolume quoteassetvolume 売買代金",
    "adj_close": "adjclose adjustedclose closeadj closeadjusted adjcloseprice adjusted adjprice closehfq closeqfq "
    "adjustmentclose adjprcwd 調整後終値",
    "adj_open": "adjopen adjustedopen adjustmentopen",
    "adj_high": "adjhigh adjustedhigh adjustmenthigh",
    "adj_low": "adjlow adjustedlow adjustmentlow",
    "adj_volume": "adjvolume adjustedvolume adjustmentvolume",
    "adj_factor": "adjfactor adjustmentfactor 复权因子",
    "cfacpr": "cfacpr dlycumfacpr ajexdi",
    "trfd": "trfd",
    "split": "split splits splitratio splitfactor splitcoefficient stocksplit stocksplits",
    "delisting_return": "dlret delret delistingreturn",
    "member": "member ismember inuniverse inindex",
    "cap": "cap marketcap mktcap marketcapitalization marketcapitalisation totalmv 总市值",
    "sharesout": "sharesout sharesoutstanding shrout totalshare 总股本",
    "sector": "sector gicssector gsector",
    "industry": "industry gicsindustry gind 行业",
    "subindustry": "subindustry gicssubindustry gsubind",
    "pre_close": "preclose prevclose previousclose precloseprice prvsclsgpric 前收盘 昨收",
    "change": "change 涨跌额",
    "pct_change": "pctchange pctchg changepct changepercent 涨跌幅",
    "amplitude": "振幅",
    "turnover_rate": "turnoverrate turn 换手率",
    "dividend": "dividend dividends dividendamount divcash exdividend divamt divd",
}
_ROLES = {word: (role, place) for role, words in _SPELLINGS.items() for place, word in enumerate(words.split())}
_NEVER_FIELDS = {
    "an adjustment factor": "factor cfacshr facpr facshr dlyfacprc dlycumfacshr "
    "cumfactor foreadjustfactor backadjustfactor adjustfactor",
    "an unadjusted price, which would give away later splits": "lastsale rawclose closeraw closeunadj unadjclose "
    "unadjustedclose unadjustedvolume",
    "a name or an identifier": "companyname company securityname longname shortname comnam conm isin cusip sedol figi "
    "cik gvkey permco iid scname rowid 名称 股票名称",
    "a part of the file's format": "per openint adjustflag index closetime",
    "a detail of a delisting": "dlretx dlprc dlamt dlstcd dlpdt nextdt nwperm",
}
_REASONS = {word: reason for reason, words in _NEVER_FIELDS.items() for word in words.split()}
_FACTOR = re.compile(r"(adj|split|复权).*(factor|因子)|factor.*adj|^(cum)?(adj|split)(ratio|mult|coef)")
_RESERVED = frozenset({"true", "false", "nan", "inf", "market", "returns", "adv20"})
_PER_SHARE = re.compile(r"(^|_)(eps|dps|bps|bvps|ps$|per_share)(_(ttm|basic|diluted))?$|^(pre_close|change|dividend)$")


@lru_cache(maxsize=1 << 16)
def spelling(header: str) -> str:
    """A header less its case, punctuation, numbering ("4. close") and unit ("Close (USD)")."""
    text = unicodedata.normalize("NFKC", header).casefold().replace("%", "pct")
    return re.sub(r"^\d\. |\((usd|eur|gbp|cny|inr|\$|shares|元|股|手|pct)\)|[\W_]", "", text)


def identifier(header: str) -> str:
    """The header as a valid FASTEXPR name."""
    text = unicodedata.normalize("NFKD", header).casefold().replace("%", "_pct")
    text = "".join(letter for letter in text if not unicodedata.combining(letter))
    name = re.sub(r"[^a-z0-9]+", "_", text).strip("_")
    if any(letter.isalpha() and not letter.isascii() for letter in text) or not name:
        name = f"{name or 'field'}_{zlib.crc32(text.strip().encode()):08x}"
    if name in _RESERVED:
        return f"given_{name}"
    return f"f_{name}" if name[0].isdigit() else name


def require_field_name(name: str) -> None:
    """Raise `UsageError` unless the user may give a new field this name."""
    if name != identifier(name) or name in KEY_ROLES | PRICE_ROLES | FLAG_ROLES:
        raise UsageError(
            f"A field cannot be called {name!r}. Use small letters, digits and _, and no name that every market has."
        )


def is_per_share(name: str) -> bool:
    """Whether the name is that of a per-share figure, such as `eps`. A bare `ps` is price over sales."""
    return bool(_PER_SHARE.search(name)) and not name.startswith("ps")


@contextmanager
def in_column(header: str) -> Iterator[None]:
    """Add the column's header to any error raised inside."""
    try:
        yield
    except StopError as error:
        raise type(error)(f"in the column {header!r}, {error}") from error


class ColumnNames:
    """Gives columns their roles or field names, and notes in the `report` what it leaves out."""

    def __init__(self, overrides: Mapping[str, str], report: ImportReport) -> None:
        self.report = report
        self._overrides = {spelling(header): (header, name) for header, name in overrides.items()}
        self._used: set[str] = set()
        self.headers: dict[str, str] = {}

    def renamed(self) -> dict[str, str]:
        """The headers that a user would not recognise in their fields' names."""
        return {name: header for name, header in self.headers.items() if spelling(header) != spelling(name)}

    def override(self, header: str) -> str | None:
        """What `--columns` says that the header is, if anything."""
        if (key := spelling(header)) not in self._overrides:
            return None
        self._used.add(key)
        name = self._overrides[key][1]
        return name if name in _SPELLINGS else identifier(name) if name else IGNORE

    def role(self, header: str) -> str | None:
        """The role of the column with this header, such as `close`, if it has one."""
        return self.override(header) or _ROLES.get(spelling(header), (None,))[0]

    def unused(self) -> list[str]:
        """The headers given to `--columns` that no file had."""
        return [header for key, (header, _) in self._overrides.items() if key not in self._used]

    def assign(self, headers: Sequence[str]) -> dict[str, int]:
        """The position of the column that each role or field comes from."""
        claims = sorted(
            (-1, position, name) if (name := self.override(header)) else (place, position, role)
            for position, header in enumerate(headers)
            for role, place in [_ROLES.get(spelling(header), (identifier(header), len(_ROLES)))]
        )
        chosen: dict[str, int] = {}
        for place, position, role in claims:
            header, name = headers[position].strip(), role
            if role == IGNORE or (place >= 0 and re.fullmatch(r"(Unnamed: \d+|__index_level_\d__)?", header)):
                continue
            factor = role not in _SPELLINGS and _FACTOR.search(spelling(header))
            if place >= 0 and (reason := _REASONS.get("factor" if factor else spelling(header))):
                self.report.left_out[header] = reason
                continue
            if role in chosen and role in KEY_ROLES | FACTOR_ROLES:
                self.report.left_out[header] = f"a second {role} column"
                continue
            if role in chosen and role in PRICE_ROLES and spelling(header) == spelling(headers[chosen[role]]):
                raise StopError(f"two columns are called {header!r}. Remove or rename one.")
            if role in chosen:
                name = identifier(header)
                while name in chosen or name in _SPELLINGS:
                    name += "_2"
            chosen[name] = position
            self.headers.setdefault(name, header)
        return chosen
