# The language that CLD2 gave to at least half the words of each row of the Universal Declaration
# of Human Rights (unicode-org/udhr), three articles a row. `un` is none.
# benchmarks/languages.py writes this file.
aar_Latn: {"aa": 10}
abk_Cyrl: {"ab": 10}
afr_Latn: {"af": 10}
aii_Syrc: {"syr": 10}
als_Latn: {"sq": 10}
amh_Ethi: {"am": 10}
arb_Arab: {"ar": 10}
ayr_Latn: {"ay": 10}
azj_Cyrl: {"ug": 8, "un": 2}
azj_Latn: {"az": 10}
bel_Cyrl: {"be": 10}
ben_Beng: {"bn": 10}
bho_Deva: {"bh": 10}
bis_Latn: {"bi": 10}
bod_Tibt: {"bo": 10}
bos_Cyrl: {"sr": 10}
bos_Latn: {"bs": 8, "hr": 2}
bre_Latn: {"br": 10}
bul_Cyrl: {"bg": 10}
cat_Latn: {"ca": 10}
ceb_Latn: {"ceb": 10}
ces_Latn: {"cs": 10}
chr_Cher: {"chr": 20}
cjy_Hans: {"zh": 10}
ckb_Latn: {"un": 6, "so": 1, "en": 1, "tr": 1, "cs": 1}
cmn_Hans: {"zh": 10}
cmn_Hant: {"zh-Hant": 10}
cos_Latn: {"co": 10}
crs_Latn: {"crs": 10}
cym_Latn: {"cy": 10}
dan_Latn: {"da": 10}
deu_Latn: {"de": 20}
div_Thaa: {"dv": 10}
dzo_Tibt: {"dz": 10}
ekk_Latn: {"et": 10}
ell_Grek: {"el": 20}
eng_Latn: {"en": 10}
epo_Latn: {"eo": 10}
eus_Latn: {"eu": 10}
fao_Latn: {"fo": 10}
fat_Latn: {"ak": 10}
fij_Latn: {"fj": 10}
fin_Latn: {"fi": 10}
fra_Latn: {"fr": 10}
fry_Latn: {"fy": 10}
gan_Hans: {"zh": 10}
gaz_Latn: {"om": 10}
gla_Latn: {"gd": 10}
gle_Latn: {"ga": 10}
glg_Latn: {"gl": 10}
glv_Latn: {"gv": 10}
gug_Latn: {"gn": 10}
guj_Gujr: {"gu": 10}
hak_Hans: {"zh": 10}
hat_Latn: {"ht": 20}
hau_Latn: {"ha": 20}
haw_Latn: {"haw": 10}
hea_Latn: {"un": 9, "en": 1}
heb_Hebr: {"iw": 10}
hin_Deva: {"hi": 10}
hms_Latn: {"un": 7, "tlh": 1, "sco": 1, "en": 1}
hnj_Latn: {"hmn": 6, "wo": 2, "un": 2}
hrv_Latn: {"hr": 9, "bs": 1}
hun_Latn: {"hu": 10}
hye_Armn: {"hy": 10}
ibo_Latn: {"ig": 10}
ina_Latn: {"ia": 8, "en": 2}
ind_Latn: {"id": 10}
isl_Latn: {"is": 10}
ita_Latn: {"it": 10}
jav_Java: {"xx-Java": 10}
jav_Latn: {"jw": 10}
jpn_Jpan: {"ja": 10}
kal_Latn: {"kl": 10}
kan_Knda: {"kn": 10}
kat_Geor: {"ka": 10}
kaz_Cyrl: {"kk": 10}
kha_Latn: {"kha": 10}
khk_Cyrl: {"mn": 10}
khm_Khmr: {"km": 10}
kin_Latn: {"rw": 10}
kir_Cyrl: {"ky": 10}
kmr_Latn: {"un": 6, "so": 1, "en": 1, "tr": 1, "cs": 1}
kor_Hang: {"ko": 10}
lao_Laoo: {"lo": 10}
lat_Latn: {"la": 20}
lin_Latn: {"ln": 20}
lit_Latn: {"lt": 10}
ltz_Latn: {"lb": 10}
lug_Latn: {"lg": 10}
lvs_Latn: {"lv": 10}
mal_Mlym: {"ml": 20}
mar_Deva: {"mr": 10}
min_Latn: {"id": 9, "ms": 1}
mkd_Cyrl: {"mk": 10}
mlt_Latn: {"mt": 10}
mri_Latn: {"mi": 10}
mya_Mymr: {"my": 10}
nan_Hans: {"zh": 10}
nbl_Latn: {"zu": 10}
nld_Latn: {"nl": 10}
nno_Latn: {"nn": 10}
nob_Latn: {"no": 10}
npi_Deva: {"ne": 10}
nso_Latn: {"nso": 10}
nya_Latn: {"ny": 20}
oci_Latn: {"un": 19, "oc": 17, "ht": 16, "fr": 6, "en": 5, "pt": 2, "yo": 2, "mg": 1, "sn": 1, "nn": 1}
pan_Guru: {"pa": 10}
pbu_Arab: {"ps": 10}
pes_Arab: {"fa": 10}
plt_Latn: {"mg": 10}
pol_Latn: {"pl": 10}
por_Latn: {"pt": 20}
prs_Arab: {"fa": 10}
que_Latn: {"qu": 10}
qug_Latn: {"qu": 10}
quh_Latn: {"qu": 10}
quy_Latn: {"qu": 10}
quz_Latn: {"qu": 10}
qva_Latn: {"qu": 10}
qvc_Latn: {"qu": 10}
qvh_Latn: {"qu": 10}
qvm_Latn: {"qu": 10}
qvn_Latn: {"qu": 10}
qwh_Latn: {"qu": 10}
qxn_Latn: {"qu": 10}
qxu_Latn: {"qu": 10}
roh_Latn: {"rm": 70}
ron_Latn: {"ro": 30}
run_Latn: {"rw": 5, "rn": 5}
rus_Cyrl: {"ru": 10}
sag_Latn: {"sg": 10}
san_Deva: {"sa": 10}
san_Gran: {"un": 10}
sco_Latn: {"en": 5, "sco": 5}
sin_Sinh: {"si": 10}
slk_Latn: {"sk": 10}
slv_Latn: {"sl": 10}
smo_Latn: {"sm": 10}
sna_Latn: {"sn": 10}
som_Latn: {"so": 10}
sot_Latn: {"st": 10}
spa_Latn: {"es": 10}
srp_Cyrl: {"sr": 10}
srp_Latn: {"bs": 6, "sr": 2, "hr": 2}
ssw_Latn: {"ss": 10}
sun_Latn: {"su": 10}
swe_Latn: {"sv": 10}
swh_Latn: {"sw": 10}
tam_Taml: {"ta": 20}
tat_Cyrl: {"tt": 10}
tel_Telu: {"te": 10}
tgk_Cyrl: {"tg": 10}
tgl_Latn: {"tl": 10}
tha_Thai: {"th": 20}
tir_Ethi: {"ti": 10}
ton_Latn: {"to": 10}
tsn_Latn: {"tn": 10}
tso_Latn: {"ts": 20}
tuk_Cyrl: {"tk": 10}
tuk_Latn: {"tk": 10}
tur_Latn: {"tr": 10}
twi_Latn: {"ak": 20}
uig_Arab: {"ug": 10}
uig_Latn: {"uz": 10}
ukr_Cyrl: {"uk": 10}
urd_Arab: {"ur": 20}
uzn_Cyrl: {"uz": 10}
uzn_Latn: {"uz": 10}
ven_Latn: {"ve": 20}
vie_Hani: {"zh-Hant": 10}
vie_Latn: {"vi": 10}
war_Latn: {"war": 10}
wol_Latn: {"wo": 10}
wuu_Hans: {"zh": 10}
xho_Latn: {"xh": 10}
ydd_Hebr: {"yi": 10}
yor_Latn: {"yo": 10}
yue_Hani: {"zh": 10}
zlm_Arab: {"sd": 8, "un": 1, "ar": 1}
zlm_Latn: {"ms": 10}
zul_Latn: {"zu": 10}
zyb_Latn: {"za": 10}
